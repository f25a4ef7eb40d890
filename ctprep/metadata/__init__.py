"""A scan's label, split, patient and other columns, from folders, headers and tables."""
