"""What `ctprep` and `train` share: workers, progress, text, tables and atomic writes."""
