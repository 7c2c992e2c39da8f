"""The calls that training learns from."""
