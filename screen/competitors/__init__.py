"""Predicted phases that the DFT hull lacks, and the hull once they have joined it."""
