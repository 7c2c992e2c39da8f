"""What Hopline does to speech, in NumPy. This is the specification of the compiled kernels."""
