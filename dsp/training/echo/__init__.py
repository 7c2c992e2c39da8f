"""How the weights of `echo` are made, and how it is scored."""
