"""Boxes, areas and windows: arrays in, arrays out, no files."""
