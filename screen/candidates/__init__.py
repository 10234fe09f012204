"""Candidates made from prototypes."""
