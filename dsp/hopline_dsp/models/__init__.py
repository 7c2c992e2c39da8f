"""Users' own models, each described by a pipeline file."""
