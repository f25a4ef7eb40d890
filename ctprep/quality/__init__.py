"""Checks over a whole store: duplicates, leaks and shortcuts, and the report."""
