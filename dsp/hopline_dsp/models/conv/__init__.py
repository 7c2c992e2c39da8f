"""Users' stacks of PyTorch convolutions."""
