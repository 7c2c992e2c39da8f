"""The Hopline server and the `hopline` command."""
