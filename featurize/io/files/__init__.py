"""Files on disk and in archives, as streams of bytes."""
