"""Batches of crystals and compositions, and the elements that they are made of."""
