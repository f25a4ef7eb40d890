"""A quick look at one scan: three planes, with its masks and points."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ctprep.methods.cropped import CroppedScan
from ctprep.params import STANDARD_WINDOW

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("tab:red", "tab:cyan", "tab:olive", "tab:pink", "tab:green", "tab:orange")
PLANES = ("axial", "coronal", "sagittal")


def draw(
    scan: CroppedScan, masks: dict[str, np.ndarray], points: list[dict], areas: np.ndarray
) -> Figure:
    """Through the first point, or the smallest mask, or else the slice with the most lung."""
    pixels = scan.read(hu_window=STANDARD_WINDOW if scan.params.hu else None)
    places = np.array([[p["index"], p["row"], p["column"]] for p in points if p["inside"]])
    through = [int(areas.argmax()), scan.shape[1] // 2, scan.shape[2] * 3 // 10]
    if len(places):
        through = np.rint(places[0]).clip(0, np.subtract(scan.shape, 1)).astype(int).tolist()
    elif marked := [mask for mask in masks.values() if mask.any()]:
        smallest = min(marked, key=np.count_nonzero)
        z = int(np.count_nonzero(smallest, axis=(1, 2)).argmax())
        through = [z, *(int(np.count_nonzero(smallest[z], axis=a).argmax()) for a in (1, 0))]
    steps = np.array([step or 1.0 for step in scan.grid.scale])
    if scan.geometry is None:  # nothing says how far apart the slices are
        steps[0] = steps[1] * scan.shape[1] / scan.shape[0]
    extents = steps * scan.shape
    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=extents[[2, 2, 1]])
    for axis, axes in enumerate(panels):
        shown = [other for other in range(3) if other != axis]
        aspect = steps[shown[0]] / steps[shown[1]]
        axes.imshow(pixels.take(through[axis], axis), cmap="gray", vmin=0, vmax=255, aspect=aspect)
        for number, mask in enumerate(masks.values()):
            _outline(axes, mask.take(through[axis], axis), COLOURS[number % len(COLOURS)])
        if len(places):
            near = places[np.abs(places[:, axis] - through[axis]) <= 1]
            axes.plot(near[:, shown[1]], near[:, shown[0]], "+", color="gold", markersize=12)
        axes.set_title(f"{PLANES[axis]} {through[axis]}", fontsize=10)
        axes.set_axis_off()
    size = " × ".join(map(str, scan.shape))
    spacing = f", of {' × '.join(f'{step:.3g}' for step in steps)} mm" if scan.geometry else ""
    figure.suptitle(f"{scan.id}: {size} voxels{spacing}", parse_math=False)
    if masks:
        keys = [Line2D([], [], color=COLOURS[n % len(COLOURS)]) for n in range(len(masks))]
        legend = figure.legend(
            keys, list(masks), loc="outside lower center", ncols=6, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _outline(axes: "Axes", mask: np.ndarray, colour: str) -> None:
    for value in np.unique(mask[mask != 0]) if min(mask.shape) > 1 else ():
        axes.contour(mask == value, [0.5], colors=colour, linewidths=0.9)
