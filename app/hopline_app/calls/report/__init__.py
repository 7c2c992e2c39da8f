"""`hopline report`: what Hopline would have done to a folder of recorded calls."""
