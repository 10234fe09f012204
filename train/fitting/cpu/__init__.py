"""Site-IRNet's gradient by hand, for processors with bfloat16 instructions. XLA's is several times slower there."""
