"""The symmetry of crystals, found without holding the GIL and with each operation's map of the sites."""
