"""Train and apply classifiers on a ctprep store."""
