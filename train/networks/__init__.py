"""The architectures, one a file, and the layers that they share."""
