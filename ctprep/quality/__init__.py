"""What is wrong with a dataset: flags, duplicates, leaks and the report."""
