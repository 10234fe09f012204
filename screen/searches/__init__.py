"""From the elements of a chemical system to its phases."""
