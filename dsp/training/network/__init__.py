"""The network in PyTorch, and how it learns."""
