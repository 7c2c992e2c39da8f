"""Speech denoisers that work on the short-time spectrum."""
