"""`hopline process` and `hopline spectrogram`."""
