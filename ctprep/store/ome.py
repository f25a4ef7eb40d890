"""OME-Zarr 0.5 attributes, by which other viewers place a scan and its masks."""

from typing import Any

import numpy as np

from ctprep.grid import BoxGrid, Grid

VERSION = "0.5"


def image(name: str, grid: Grid) -> dict[str, Any]:
    """Its origin is the first voxel of the source, head first, so that the crop overlays that."""
    unit = {"unit": "millimeter"} if grid.geometry else {}
    axes = [{"name": axis, "type": "space", **unit} for axis in "zyx"]
    scale = [step or 1.0 for step in grid.scale]
    transformations = [
        {"type": "scale", "scale": scale},
        {"type": "translation", "translation": _translation(grid)},
    ]
    dataset = {"path": "0", "coordinateTransformations": transformations}
    return {
        "version": VERSION,
        "multiscales": [{"name": name, "axes": axes, "datasets": [dataset]}],
    }


def _translation(grid: Grid) -> list[float]:
    corner = grid.to_source(np.zeros(3))
    if isinstance(grid, BoxGrid):  # of the mean box, where they differ
        slices = np.arange(grid.shape[0])[:, None] * [1.0, 0, 0]
        corner[1:] = grid.to_source(slices)[:, 1:].mean(axis=0)
    if (geometry := grid.geometry) is None:
        return list(corner.tolist())
    offset = geometry.to_patient(corner) - geometry.positions[0]
    if grid.is_parallel:
        return [float(offset @ geometry.normal), *(corner[1:] * geometry.spacing[1:]).tolist()]
    return [-float(offset[2]), float(offset[1]), float(offset[0])]


def label(name: str, grid: Grid) -> dict[str, Any]:
    return image(name, grid) | {"image-label": {"source": {"image": "../../"}}}


def labels(folders: list[str]) -> dict[str, Any]:
    return {"version": VERSION, "labels": folders}
