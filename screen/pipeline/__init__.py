"""From candidates to predictions, on threads or on a cluster."""
