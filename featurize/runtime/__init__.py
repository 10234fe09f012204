"""Compiling, vectors, workers, progress and resuming. Importing this package loads nothing heavy."""

from featurize.runtime.resources import reuse_freed_memory

__all__ = ["reuse_freed_memory"]
