"""The box around a mask, which --crop-to keeps."""

from dataclasses import replace
from typing import Any

import numpy as np

from ctprep.errors import ScanError
from ctprep.geometry import Geometry
from ctprep.masks.annotations import SourceMask
from ctprep.methods.crop import Measured

MARGIN_MM, MARGIN_VOXELS = 10, (2, 14, 14)  # the second without a geometry


def cropped_to(
    measured: Measured, mask: SourceMask, geometry: Geometry | None, *, spatial: bool
) -> Measured:
    """With the mask's box, and a margin, in place of the method's."""
    marked = [np.flatnonzero(mask.block.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(marked[0]):
        raise ScanError("the mask that --crop-to names is empty; leave the scan out")
    margins: Any = MARGIN_VOXELS
    if geometry is not None:
        margins = np.ceil([MARGIN_MM / (step or MARGIN_MM) - 1e-6 for step in geometry.spacing])
    low = np.array([each[0] for each in marked]) + mask.corner - margins
    high = np.array([each[-1] for each in marked]) + mask.corner + margins + 1
    start, stop = np.searchsorted(measured.indices, [low[0], high[0]]).tolist()
    if start == stop:
        raise ScanError("the mask that --crop-to names lies on slices that cannot be read")
    box = np.array([low[1], high[1], low[2], high[2]], np.int64)
    boxes = box.clip(0, measured.shapes.repeat(2, axis=1))
    return replace(measured, boxes=boxes if spatial else measured.boxes, window=(start, stop))
