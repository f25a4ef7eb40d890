"""Grad-CAM++ over a scan's sampled slices, on the crop and on the source slice."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import ctprep
from ctprep import CtprepError, RawScan, Scan, Store
from ctprep.support import command as common
from ctprep.support.text import some_of
from ctprep.support.vocabulary import answer_named, label_named
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from ctprep.support.columns import spelling
from train.engine.hardware import pick_device
from train.engine.inference import scan_probabilities
from train.ensemble import Runs, open_runs, require_same_cropping
from train.models.gradcam import grad_cam_pp
from train.models.settings import CUSTOM
from train.runs.explanation import Explanation, draw, on_source
from train.runs.files import BEST_AUC
from train.runs.output_folder import OutputFolder
from train.runs.record import Run


def explain(
    runs: Runs,
    scan: str,
    *,
    store: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    target: str | None = None,
    device: str = "auto",
) -> list[Explanation]:
    """One explanation for each run; a run with folds gives the mean of its folds' maps.

    `scan` is an id, or its last parts. `target` is the class or target to show; by default the
    positive class, or else the most probable. `source` is where the scan's files have moved to.
    """
    return [
        _explain(run, _find(run, scan, store), target, source, device) for run in open_runs(runs)
    ]


def _find(run: Run, name: str, store: Any) -> tuple[Store, Scan]:
    if store is None and "://" not in run.store and not os.path.exists(run.store):
        raise CtprepError(
            f"the store that trained {run.folder} is no longer at {run.store}; say where it is "
            "now with --store"
        )
    opened = ctprep.open(store or run.store)
    require_same_cropping(run, opened.params, opened.path)
    if name in opened:
        return opened, opened[name]
    ending = re.compile(rf"(^|/){re.escape(name.strip('/'))}(\.[a-z]+)*$")
    found = [scan.id for scan in opened if ending.search(scan.id)]
    if len(found) > 1:
        raise CtprepError(f"several scans are called {name!r}; name one of {some_of(found, 6)}")
    if not found:
        example = next((f", such as {scan.id}" for scan in opened), "")
        raise CtprepError(f"{opened.path} has no scan {name!r}; ids are paths{example}")
    return opened, opened[found[0]]


def _output_named(run: Run, name: str) -> int:
    outputs = run.classes.outputs
    if name in outputs:
        return outputs.index(name)
    positive, targets = run.classes.positive_index, run.classes.targets
    if positive is not None and [*map(spelling, targets)] == [spelling(name)]:
        return positive
    spellings = {spelling(name), label_named(name), answer_named(name)}
    for index, output in enumerate(outputs):
        if spelling(output) in spellings:
            return index
    raise CtprepError(
        f"{run.folder} does not predict {name!r}; --target takes {', '.join(outputs)}"
    )


def _explain(
    run: Run, place: tuple[Store, Scan], name: str | None, source: Any, device: str
) -> Explanation:
    if run.settings.model == CUSTOM:
        raise CtprepError(
            f"{run.folder} has a network of your own, whose last feature map ctprep does not know. "
            "Get it with train.load, and use a library such as grad-cam"
        )
    store, scan = place
    pixels = run.input.read(scan).to(pick_device(device))
    models: list[Any] = [fold.load_model(BEST_AUC, pixels.device) for fold in run.folds()]
    rows = np.mean([scan_probabilities(model, pixels, run.folder) for model in models], axis=0)
    target = run.classes.positive_index if name is None else _output_named(run, name)
    if target is None or (name is None and run.classes.multi_label):
        target = int(rows.mean(axis=0).argmax())
    heat = np.mean([grad_cam_pp(m, pixels, target).cpu().numpy() for m in models], axis=0)

    indices, firsts = np.unique(run.input.indices(scan), return_index=True)
    filled = np.isin(indices, np.arange(len(scan))[scan.grid.filled[0]])
    if filled.any():  # slices of padding are not worth drawing
        indices, firsts = indices[filled], firsts[filled]
    grey = models[0].arrange(pixels).reshape(len(pixels), -1, *pixels.shape[1:])[:, 0]
    crops = grey.cpu().numpy().round().astype(np.uint8)[firsts]
    _, height, width = np.array(scan.shape) - 0.5
    corners = scan.to_source(indices[:, None], [-0.5, height], [-0.5, width])
    numbers = corners[..., 0].mean(axis=1).round().astype(int).clip(0, len(scan.areas) - 1)
    boxes = np.rint(corners[..., 1:] + 0.5).astype(int).transpose(0, 2, 1).reshape(-1, 4)
    raw = _reread(scan, run, source, store.layout_of(scan))
    if raw is not None:
        sources = [raw.whole_slice(number) for number in numbers]
    else:
        shapes = scan.details().shapes
        sources = [on_source(c, scan, n, shapes[n]) for c, n in zip(crops, numbers, strict=True)]
    return Explanation(
        run,
        scan,
        run.classes.outputs[target],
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
        raws = ctprep.RawScans(
            place, replace(run.params, crop_to=None), skip_bad_slices=True, **options
        )
        raws.keep(lambda found: source is not None or found.fingerprint == entry.fingerprint)
        return next((raw for raw in raws if np.array_equal(raw.areas, scan.areas)), None)
    except CtprepError:
        return None


@click.command("explain", cls=command.Command)
@command.runs_argument
@click.option("--scan", metavar="ID", required=True, help="A scan's id, or its last parts.")
@click.option(
    "--target",
    metavar="NAME",
    show_default="the positive or most probable",
    help="A class or target.",
)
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
    folder.write(path.name, draw(explanations))
    if not all(explanation.has_source for explanation in explanations):
        common.tell("The scan's files were not found, so only the crop is drawn; see --source.")
    common.tell(f"Wrote {path}.")


if __name__ == "__main__":
    main()
