"""From a store to files that other programs read, and from their predictions back to the source."""

from ctprep.export.exporting import export
from ctprep.export.restoring import restore
from ctprep.export.summary import Summary

__all__ = ["Summary", "export", "restore"]
