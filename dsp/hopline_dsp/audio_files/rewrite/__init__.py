"""From a file to another, which differs from it only in the sound."""
