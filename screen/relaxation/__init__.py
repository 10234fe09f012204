"""Relaxation with a force field: the optimizer, its checks, and the stage that a run gains."""
