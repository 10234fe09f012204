"""The rows that deserve DFT time."""
