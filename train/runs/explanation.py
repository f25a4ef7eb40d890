"""A run's heat maps for one scan, and their picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ctprep import Scan
from train.data.datasets import placement
from train.runs.record import Run
from train.scoring.plots import to_png

MOST_SLICES_DRAWN = 16
SLICES_A_ROW = 8


@dataclass(frozen=True)
class Explanation:
    """One run's view of a scan. Each sequence has an item for each distinct sampled slice."""

    run: Run
    scan: Scan
    target: str  # the class or target that the heat map is evidence for
    probability: float  # of that class, for the scan
    slices: np.ndarray  # the nearest source slices
    slice_probabilities: np.ndarray | None
    crops: np.ndarray  # uint8, as the model saw them in its first window
    heat: np.ndarray  # 0..1, on the crops
    boxes: np.ndarray  # on the source slices
    sources: list[np.ndarray]  # uint8; black outside the box where the source files are gone
    has_source: bool

    def heat_on_source(self, item: int) -> np.ndarray:
        return on_source(self.heat[item], self.scan, self.slices[item], self.sources[item].shape)


def on_source(image: np.ndarray, scan: Scan, number: int, shape: Sequence[int]) -> np.ndarray:
    """A picture of the model's input, on source slice `number`; 0 where the model saw nothing."""
    rows, columns = np.indices(shape)
    stored = scan.grid.from_source(np.stack([np.full(shape, number), rows, columns], axis=-1))
    shares = (stored[..., 1:] + 0.5) / scan.shape[1:]  # of the stored slice's height and width
    part = image[placement(scan.shape[1:], len(image))]
    y, x = np.moveaxis(shares * part.shape - 0.5, -1, 0).astype(np.float32)
    placed = cv2.remap(part, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return placed * ((shares > 0) & (shares < 1)).all(axis=-1)


def _overlay(grey: np.ndarray, heat: np.ndarray) -> np.ndarray:
    opacity = 0.55 * heat[..., None]
    mixed = (1 - opacity) * grey[..., None] / 255 + opacity * colormaps["turbo"](heat)[..., :3]
    return mixed.clip(0, 1)  # matplotlib logs a warning for the least rounding error


def draw(explanations: list[Explanation]) -> bytes:
    """A PNG with a panel for each run: crops above, and their source slices below."""
    shown = [
        np.unique(np.linspace(0, len(e.slices) - 1, MOST_SLICES_DRAWN).round().astype(int))
        for e in explanations
    ]
    columns = min(SLICES_A_ROW, max(map(len, shown)))
    bands = [-(-len(items) // columns) for items in shown]
    size = (max(6, 1.9 * columns), 4.1 * sum(bands) + 0.4 * len(bands))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subfigures(len(bands), squeeze=False, height_ratios=bands)[:, 0]
    for panel, found, items, count in zip(panels, explanations, shown, bands, strict=True):
        panel.suptitle(
            f"{found.run.folder} on {found.scan.id}: P({found.target}) = {found.probability:.3f}"
        )
        grid = panel.subplots(2 * count, columns, squeeze=False)
        for axes in grid.flat:
            axes.set_axis_off()
        for place, item in enumerate(items):
            band, column = divmod(place, columns)
            above, below = grid[2 * band : 2 * band + 2, column]
            title = f"slice {found.slices[item]}"
            if found.slice_probabilities is not None:
                title += f": {found.slice_probabilities[item]:.2f}"
            above.set_title(title, fontsize=9)
            above.imshow(_overlay(found.crops[item], found.heat[item]))
            below.imshow(_overlay(found.sources[item], found.heat_on_source(item)))
            top, bottom, left, right = found.boxes[item] - 0.5
            below.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, color="gold")
            )
    return to_png(figure)
