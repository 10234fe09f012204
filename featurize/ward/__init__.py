"""Ward's 271 features."""
