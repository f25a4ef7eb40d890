"""Grad-CAM++ over a scan's sampled slices, on the crop and on the source slice."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import ctprep
from ctprep import CtprepError, RawScan, Scan
from ctprep.support import command as common
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from train.data.datasets import ModelInput
from train.engine.hardware import pick_device
from train.engine.inference import scan_probabilities
from train.ensemble import Runs, open_runs, require_same_cropping
from train.models.gradcam import grad_cam_pp
from train.runs.files import BEST_AUC
from train.runs.output_folder import OutputFolder
from train.runs.record import Run
from train.scoring.plots import to_png

MOST_SLICES_DRAWN = 16
SLICES_A_ROW = 8


@dataclass(frozen=True)
class Explanation:
    """One run's view of a scan. Each sequence has an item for each distinct sampled slice."""

    run: Run
    target: str  # the class that the heat map is evidence for
    probability: float  # of that class, for the scan
    slices: np.ndarray  # numbers in the source
    slice_probabilities: np.ndarray | None
    crops: np.ndarray  # uint8, as the model saw them
    heat: np.ndarray  # 0..1, on the crops
    boxes: np.ndarray
    sources: list[np.ndarray]  # uint8; black outside the box where the source files are gone
    has_source: bool

    def heat_on_source(self, item: int) -> np.ndarray:
        return _placed(self.heat[item], self.boxes[item], self.sources[item].shape)


def _placed(crop: np.ndarray, box: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    top, bottom, left, right = box.tolist()
    whole = np.zeros(shape, crop.dtype)
    whole[top:bottom, left:right] = cv2.resize(crop, (right - left, bottom - top))
    return whole


def explain(
    runs: Runs,
    scan: str,
    *,
    store: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> list[Explanation]:
    """One explanation for each run; a run with folds gives the mean of its folds' maps.

    `source` is where the scan's files lie, if they have moved since it was cropped.
    """
    return [_explain(run, scan, store, source, device) for run in open_runs(runs)]


def _explain(run: Run, scan_id: str, store: Any, source: Any, device: str) -> Explanation:
    if store is None and "://" not in run.store and not os.path.exists(run.store):
        raise CtprepError(
            f"the store that trained {run.folder} is no longer at {run.store}; say where it is "
            "now with --store"
        )
    opened = ctprep.open(store or run.store)
    require_same_cropping(run, opened)
    if scan_id not in opened:
        example = next((f", such as {scan.id}" for scan in opened), "")
        raise CtprepError(f"{opened.path} has no scan {scan_id!r}; ids are paths{example}")
    scan, view = opened[scan_id], ModelInput.of(run.settings)
    pixels = view.read(scan).to(pick_device(device))
    models = [fold.load_model(BEST_AUC, pixels.device) for fold in run.folds()]
    rows = np.mean([scan_probabilities(model, pixels, run.folder) for model in models], axis=0)
    target = run.classes.positive_index
    if target is None:
        target = int(rows.mean(axis=0).argmax())
    heat = np.mean([grad_cam_pp(m, pixels, target).cpu().numpy() for m in models], axis=0)

    indices, firsts = np.unique(view.indices(scan), return_index=True)
    numbers = indices + scan.window[0]
    crops, boxes = pixels.cpu().numpy()[firsts], scan.boxes[numbers]
    raw = _reread(scan, run, source, opened.layout_of(scan))
    if raw is not None:
        sources = [raw.source_slice(index) for index in indices]
    else:
        shapes = np.array(scan.details().shapes)[numbers]
        sources = [_placed(*parts) for parts in zip(scan.read(indices), boxes, shapes, strict=True)]
    return Explanation(
        run,
        run.classes.names[target],
        float(rows[:, target].mean()),
        numbers,
        rows[firsts, target] if models[0].per_slice else None,
        crops,
        heat[firsts],
        boxes,
        sources,
        has_source=raw is not None,
    )


def _reread(scan: Scan, run: Run, source: Any, layout: str | None) -> RawScan | None:
    """The scan from its files, known by its areas, since a folder may hold several."""
    entry = scan.entry
    if source is None and not entry.source:  # an anonymous store keeps no path
        return None
    place = Path(source or Path(entry.source, entry.path))
    place = next((part for part in place.parents if part.is_file()), place)  # the zip it lies in
    options: dict[str, Any] = {"hu_offset": entry.hu_offset, "orientation": entry.orientation}
    if layout and source is None and not entry.series:  # it says which pictures form the scan
        place, options["layout"] = Path(entry.source), layout
    try:
        raws = ctprep.RawScans(place, run.params, skip_bad_slices=True, **options)
        raws.keep(lambda found: source is not None or found.fingerprint == entry.fingerprint)
        return next((raw for raw in raws if np.array_equal(raw.areas, scan.areas)), None)
    except CtprepError:
        return None


def _overlay(grey: np.ndarray, heat: np.ndarray) -> np.ndarray:
    opacity = 0.55 * heat[..., None]
    return (1 - opacity) * grey[..., None] / 255 + opacity * colormaps["turbo"](heat)[..., :3]


def draw(explanations: list[Explanation], scan_id: str) -> bytes:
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
            f"{found.run.folder} on {scan_id}: P({found.target}) = {found.probability:.3f}"
        )
        grid = panel.subplots(2 * count, columns, squeeze=False)
        for axes in grid.flat:
            axes.set_axis_off()
        for place, item in enumerate(items):
            band, column = divmod(place, columns)
            on_crop, on_source = grid[2 * band : 2 * band + 2, column]
            title = f"slice {found.slices[item]}"
            if found.slice_probabilities is not None:
                title += f": {found.slice_probabilities[item]:.2f}"
            on_crop.set_title(title, fontsize=9)
            on_crop.imshow(_overlay(found.crops[item], found.heat[item]))
            on_source.imshow(_overlay(found.sources[item], found.heat_on_source(item)))
            top, bottom, left, right = found.boxes[item] - 0.5
            on_source.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, color="gold")
            )
    return to_png(figure)


@click.command("explain", cls=command.Command)
@command.runs_argument
@click.option("--scan", metavar="ID", required=True)
@click.option("--store", metavar="STORE", show_default="each run's own")
@click.option("--source", metavar="PATH", help="The scan's files, if they have moved.")
@click.option("--out", metavar="FILE", default="explanation.png", help="A PNG file.")
@command.overwrite_option
@command.device_option
def main(runs: Sequence[str], scan: str, out: str, overwrite: bool, **options: Any) -> None:
    """Draw Grad-CAM++ over a scan's sampled slices. Each RUN gets its own panel."""
    path = Path(out) if out.lower().endswith(".png") else Path(out, "explanation.png")
    folder = OutputFolder(path.parent, [path.name], overwrite=overwrite)
    explanations = explain(runs, scan, **options)
    folder.write(path.name, draw(explanations, scan))
    if not all(explanation.has_source for explanation in explanations):
        common.tell("The scan's files were not found, so only the crop is drawn; see --source.")
    common.tell(f"Wrote {path}.")


if __name__ == "__main__":
    main()
