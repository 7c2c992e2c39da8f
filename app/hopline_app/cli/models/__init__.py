"""The commands that list, fetch and check models, and run a codec."""
