"""The part of `benchmarks.breadth` that uses real scans: each job on a store, beside its floor.

Commands are whole processes, and so are their floors. Calls and their floors run in this process.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import ctprep
from benchmarks import store_floors as floors
from benchmarks.inputs import Dicom, kept
from benchmarks.rounds import STORED, Plan, Row, compare
from benchmarks.timing import CTPREP, ROOT, timed
from ctprep.export.names import name_of
from ctprep.support.windows import WINDOWS

FLOOR = [sys.executable, "-m", "benchmarks.store_floors"]
FORMAT_1_COMMIT = "376831a"
VOLUMES = ("--hu", "--spacing", 1)
PATCHES, PATCH_SIDE = 10, 64


def beside(name: str, own: Row, floor: list[object] | Callable[[], object]) -> dict[str, Row]:
    return {
        f"{name}, floor": Row(floor, starts_from=own.starts_from),
        name: replace(own, against=f"{name}, floor"),
    }


def both(name: str, command: Row, call: Callable[[], object], *floor: object) -> dict[str, Row]:
    """`floor` is a function of `store_floors` by name, and its arguments."""
    in_python = partial(getattr(floors, str(floor[0])), *floor[1:])
    return beside(name, command, [*FLOOR, *floor]) | beside(
        f"{name}, in Python", replace(command, command=call), in_python
    )


def exports(store: Path, out: Path, scans: int) -> dict[str, Row]:
    rows, each_scan = {}, {"png": "masks/*/*/0000.png", "nnunet": "labelsTr/*"}
    for form in ("nifti", "nnunet", "npy", "png"):
        command = [*CTPREP, "export", "--store", store, "--format", form, "--out", out]
        call = partial(ctprep.export.export, store, out, format=form)
        own = Row(command, writes=(each_scan.get(form, "masks/*/*"), scans))
        rows |= both(f"export {form}", own, call, "export", form, store, out)
    return rows


def restores(store: Path, scratch: Path, out: Path) -> dict[str, Row]:
    """The masks stand in for predicted labels, and the pixels for probabilities."""
    exported, scans = scratch / "exported", ctprep.open(store)
    ctprep.export.export(store, exported)
    labels, probabilities = exported / "masks/mask", scratch / "probabilities"
    probabilities.mkdir()
    listings: dict[Path, list] = {labels: [], probabilities: []}
    for scan in scans:
        name, whole = name_of(scan), [scan.entry.slices, *scan.entry.shape]
        np.save(probabilities / name, scan.read(hu_window="lung") / np.float32(255))
        size = np.minimum(np.divide(scan.shape, scan.geometry.spacing), whole).astype(int).tolist()
        for folder, suffix in ((labels, ".nii.gz"), (probabilities, ".npy")):
            listings[folder].append([f"{folder / name}{suffix}", scan.shape, size, whole])
    rows = {}
    for kind, folder in (("labels", labels), ("probabilities", probabilities)):
        (listing := scratch / f"{kind}.json").write_text(json.dumps(listings[folder]), "utf-8")
        command = [*CTPREP, "restore", folder, "--store", store, "--out", out]
        call = partial(ctprep.export.restore, store, folder, out)
        own = Row(command, writes=("*.nii.gz", len(scans)))
        rows |= both(f"restore {kind}", own, call, "restore", listing, out)
    return rows


def _for_each(items: Iterable, read: Callable) -> None:
    for item in items:
        read(item)


def _patches(shape: Iterable[int]) -> list[tuple[slice, ...]]:
    room = np.maximum(1, np.array(shape) - PATCH_SIDE)
    corners = np.random.default_rng(0).integers(room, size=(PATCHES, 3)).tolist()
    return [tuple(slice(start, start + PATCH_SIDE) for start in corner) for corner in corners]


def reads(store: Path) -> dict[str, Row]:
    scans = [*ctprep.open(store)]
    pixels, masks = (floors.arrays(store, each) for each in (floors.PIXELS, floors.MASKS))

    def patches(each: ctprep.Scan | floors.Array) -> object:
        return [each.read(part) for part in _patches(each.shape)]

    calls = {  # on a scan, on an array, and the arrays
        "read": (lambda scan: scan.read(), floors.Array.read, pixels),
        "read a mask": (lambda scan: scan.read_mask("mask"), floors.Array.read, masks),
        "read in a window": (
            lambda scan: scan.read(hu_window="lung"),
            lambda array: array.windowed([WINDOWS["lung"]]),
            pixels,
        ),
        "read in two windows": (
            lambda scan: scan.read(hu_window=["lung", "bone"]),
            lambda array: array.windowed([WINDOWS["lung"], WINDOWS["bone"]]),
            pixels,
        ),
        f"read {PATCHES} parts of {PATCH_SIDE}³": (patches, patches, pixels),
    }
    rows = {}
    for name, (own, floor, arrays) in calls.items():
        own(scans[0]), floor(arrays[0])  # the first call imports
        rows |= beside(name, Row(partial(_for_each, scans, own)), partial(_for_each, arrays, floor))
    return rows


def write_format_1(source: Path, scratch: Path, store: Path) -> None:
    """With the released code, which git must have."""
    archive, code = scratch / "released.tar", scratch / "released"
    subprocess.run(["git", "archive", "-o", archive, FORMAT_1_COMMIT], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, code)
    subprocess.run([*CTPREP, "crop", source, "--store", store], cwd=code, check=True)


def time_jobs(dicom: Dicom, scratch: Path, plan: Plan) -> None:
    source, masks, scans = dicom.folder, dicom.masks(), len(dicom.series)
    old = kept(source.with_name("format-1"), partial(write_format_1, source, scratch))
    if not plan.rounds:
        return
    store, out, with_mask = scratch / "store", scratch / "out", ("--masks", f"mask={masks}")
    timed(*CTPREP, "crop", source, "--store", store, *VOLUMES, *with_mask)  # by today's code
    crop = ["crop", source, "--store", out]
    rows = exports(store, out, scans) | restores(store, scratch, out) | reads(store)
    rows |= beside(
        "crop with a mask",
        Row([*CTPREP, *crop, *VOLUMES, *with_mask], writes=(f"{floors.MASKS}/c.*", scans)),
        [*FLOOR, "crop_and_masks", masks, out, *crop, *VOLUMES],
    )
    migration = Row([*CTPREP, *crop], writes=(STORED, scans), starts_from=old)
    rows |= both("migrate", migration, partial(ctprep.crop, source, out), "migrate", source, out)
    compare(f"{scans} scans at 1 mm with a mask", dicom.slices, rows, out, plan)
