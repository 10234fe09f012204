"""The one training loop, and what keeps it going."""
