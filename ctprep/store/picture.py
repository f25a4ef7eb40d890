"""A quick look at one scan: three planes of the crop, and where it lies in its source."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ctprep.methods import thumbnails
from ctprep.methods.cropped import CroppedScan
from ctprep.params import STANDARD_WINDOW
from ctprep.store.views import EXTENT, View, point_indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

COLOURS = ("tab:red", "tab:cyan", "tab:olive", "tab:pink", "tab:green", "tab:orange")
PLANES = ("axial", "coronal", "sagittal")


def draw(
    scan: CroppedScan,
    masks: dict[str, np.ndarray],
    points: list[dict],
    areas: np.ndarray,
    views: list[View],
) -> Figure:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    above, below = np.ravel(np.array(figure.subfigures(2, 1)))
    _draw_planes(
        above, scan, masks, areas, point_indices([point for point in points if point["inside"]])
    )
    for axes, view in zip(below.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        _draw_view(axes, view)
    below.suptitle("The source. What lies inside the yellow line is stored.", fontsize=11)
    if masks:
        keys = [Line2D([], [], color=COLOURS[n % len(COLOURS)]) for n in range(len(masks))]
        legend = below.legend(keys, list(masks), loc="outside lower center", ncols=6, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _draw_planes(
    figure: "SubFigure",
    scan: CroppedScan,
    masks: dict[str, np.ndarray],
    areas: np.ndarray,
    places: np.ndarray,
) -> None:
    """Through the first point, or the smallest mask, or else the slice with the most lung."""
    pixels = scan.read(hu_window=STANDARD_WINDOW if scan.params.hu else None)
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


def _draw_view(axes: "Axes", view: View) -> None:
    image, frame = thumbnails.from_text(view.jpeg), (0, EXTENT, EXTENT, 0)
    axes.imshow(image, cmap="gray", extent=frame, aspect=view.aspect, interpolation="bilinear")
    axes.fill(*view.crop.T, fill=False, color="gold")
    for number, outlines in enumerate(view.masks.values()):
        for outline in outlines:
            axes.fill(*outline.T, fill=False, color=COLOURS[number % len(COLOURS)], linewidth=0.9)
    axes.plot(*view.points.T, "+", color="gold", markersize=12)
    axes.set(xlim=frame[:2], ylim=frame[2:])
    axes.set_title(view.title.lower(), fontsize=10)
    axes.set_axis_off()


def _outline(axes: "Axes", mask: np.ndarray, colour: str) -> None:
    for value in np.unique(mask[mask != 0]) if min(mask.shape) > 1 else ():
        axes.contour(mask == value, [0.5], colors=colour, linewidths=0.9)
