"""A phantom dataset in the layout of COV19-CT-DB."""

import os
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg

from ctprep.errors import CtprepError, StorageError
from ctprep.phantom.anatomy import Phantom
from ctprep.support.workers import Workers

# Two scans, one of each class, go to each of these in turn.
SPLITS = ("train", "val", "train", "test", "train", "val", "train", "train")
# The side of a slice against the usual one, and how often it comes.
SIZES = {1.0: 0.8, 484 / 512: 0.12, 1.5: 0.08}
JPEG_QUALITY = 95
MARKER = ".ctprep-phantoms"  # lets results on these scans say that they are not real


def dataset_phantoms(**shape: int) -> dict[str, Phantom]:
    """The phantoms that `write_dataset` writes for the same keywords, by scan id."""
    return {scan_id: make() for scan_id, make in _makers(**shape).items()}


def _makers(
    *, scans: int = 48, slices: int = 48, size: int = 512, seed: int = 0
) -> dict[str, partial[Phantom]]:
    """Not yet built, as thousands of anatomies would fill the memory."""
    phantoms = {}
    numbers: Counter[str] = Counter()
    for index in range(scans):
        rng = np.random.default_rng([seed, index, 0])
        positive, split = index % 2 == 0, SPLITS[index // 2 % len(SPLITS)]
        folder = split if split == "test" else f"{split}/{'covid' if positive else 'non-covid'}"
        phantoms[f"{folder}/ct_scan_{numbers[folder]}"] = partial(
            Phantom,
            [seed, index, 1],
            positive=positive,
            slices=max(1, round(slices * rng.uniform(0.6, 1.4))),
            size=round(size * rng.choice(list(SIZES), p=list(SIZES.values()))),
        )
        numbers[folder] += 1
    return phantoms


def write_dataset(
    folder: str | os.PathLike[str] = "data",
    *,
    jobs: int | None = None,
    progress: bool = False,
    **shape: int,
) -> None:
    """Write JPEG slices into an empty folder. `shape` is scans, slices, size and seed."""
    root = Path(folder).absolute()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise CtprepError(
            f"{folder} is not an empty folder, and phantoms must not mix with real scans; "
            "name another, as in `ctprep demo phantoms`"
        )
    root.mkdir(parents=True, exist_ok=True)
    (root / MARKER).touch()
    items = [(root / scan_id, make) for scan_id, make in _makers(**shape).items()]
    weights = [make.keywords["slices"] for _, make in items]
    outcomes = Workers(jobs, progress=progress).run(_write_scan, items, weights, "demo")
    for position, _, error in outcomes:
        if error is not None:
            raise StorageError(f"cannot write {items[position][0]}: {error}")


def _write_scan(item: tuple[Path, partial[Phantom]], _threads: int) -> None:
    folder, phantom = item[0], item[1]()
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(phantom.slices):
        grey = phantom.draw(index).grey[:, :, None]
        data = simplejpeg.encode_jpeg(grey, JPEG_QUALITY, "GRAY", "Gray")
        (folder / f"{index}.jpg").write_bytes(data)
