"""Predictions scored against DFT."""
