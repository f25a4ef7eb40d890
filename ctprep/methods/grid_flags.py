"""Whether --shape cuts off lung that the box holds."""

import numpy as np

from ctprep.geometry import stacked
from ctprep.grid import Grid
from ctprep.methods.cavities import find_cavities, tissue_level, usual_levels
from ctprep.methods.crop import QUALITY_SIDE, Measured
from ctprep.methods.lungs import follow_lungs
from ctprep.methods.thumbnails import shrink

MOST_LUNG_CUT = 0.002


def shape_cut(measured: Measured, grid: Grid, uncut: Grid) -> tuple[float, dict[str, str]]:
    """The share that is cut off, and its flag. `uncut` is the grid without --shape."""
    if all(ours >= whole for ours, whole in zip(grid.shape, uncut.shape, strict=True)):
        return 0.0, {}
    small = shrink(measured.small, QUALITY_SIDE)
    level = tissue_level(*usual_levels(small))
    lungs = follow_lungs([find_cavities(image, level) for image in small])
    if lungs is None:
        return 0.0, {}
    slices, rows, columns = np.nonzero(lungs)
    within = (np.stack([rows, columns], axis=1) + 0.5) * measured.shapes[
        slices
    ] / QUALITY_SIDE - 0.5
    places = stacked(slices, *within.T)
    before, after = (each.holds(each.from_source(places)) for each in (uncut, grid))
    if (cut := float(np.mean(before & ~after))) <= MOST_LUNG_CUT:
        return 0.0, {}
    needed = ",".join(map(str, uncut.shape))
    detail = f"about {cut:.1%} of the lung is cut off; its box needs {needed}"
    return cut, {"shape-cuts-lung": detail}
