"""The paper's Tables 1 and 2, and plots of a store."""

from ctprep.stats.figures import table1

__all__ = ["table1"]
