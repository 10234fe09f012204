"""The subcommands of `screen`. Each parses its options and calls one function."""
