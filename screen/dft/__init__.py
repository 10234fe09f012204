"""Files for DFT."""
