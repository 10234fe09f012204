"""The fixed DFT convex hull, and where it comes from."""
