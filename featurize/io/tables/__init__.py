"""Tables in every format, as frames."""
