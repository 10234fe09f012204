"""From total energies to formation energies on the `mp2020` scale."""
