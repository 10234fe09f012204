"""The network itself, from a graph to energies and their gradient: in numba for processors, in JAX for the rest."""
