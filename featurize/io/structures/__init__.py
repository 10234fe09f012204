"""Structures in every format, as `Crystals`."""
