"""Masks and points: finding those of each scan, and placing them on its source slices."""
