"""The Crystallographic Information File, and the symmetry that it shares with SHELX."""
