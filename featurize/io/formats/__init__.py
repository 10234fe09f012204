"""Files of structures: cut into pieces, and each piece parsed as its format means it."""
