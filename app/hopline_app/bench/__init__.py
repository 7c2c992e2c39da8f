"""The load generator behind `hopline bench`."""
