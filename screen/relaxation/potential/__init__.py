"""The Nequix force field: energies, forces and stresses of many crystals at once."""
