"""The sounds that scenes are mixed from."""
