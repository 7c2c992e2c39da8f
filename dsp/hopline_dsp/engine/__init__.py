"""From a pipeline to a batch: its design, its plan for a format, and the streams that step through it."""
