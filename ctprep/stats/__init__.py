"""The paper's Tables 1 and 2, and plots of a store."""

from ctprep.stats.figures import mask_volumes, table1

__all__ = ["mask_volumes", "table1"]
