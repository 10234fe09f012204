"""The batch predictor."""
