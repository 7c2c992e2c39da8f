"""The neural codecs, and the layers that they share."""
