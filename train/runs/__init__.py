"""The run folder: its record, checkpoints and results. Only this package knows the format."""
