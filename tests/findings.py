"""Small phantoms in HU with independent findings, for the trainer's tests."""

from pathlib import Path

import cv2
import nibabel
import numpy as np
from helpers import crop, table

from ctprep.phantom import Phantom

FINDINGS = ["Effusion", "Air trapping", "Reticulation"]
# Whole scans are kept, and at this size some are too small to be recognised as chests.
QUICK = {"keep_flagged": True, "augment": False, "device": "cpu"}


def chest(seed, *, effusion=False, trapping=False, reticulation=False, calcified=False):
    """(4, 64, 64). Every scan has a dense disc; only its core, far above 350 HU, is calcified."""
    phantom, slices = Phantom(seed, positive=False, slices=12, size=64), []
    for index in range(4, 8):
        hu, lungs, _ = phantom.draw(index)
        rows, columns = np.indices(hu.shape)
        if reticulation:
            hu[lungs & (columns % 6 < 3)] = -100
        if effusion:
            hu[lungs & (rows > np.percentile(rows[lungs], 55))] = 350
        if trapping:
            hu[:8] = 0
        cv2.circle(hu, (32, 44), 9, (500,), -1)
        cv2.circle(hu, (32, 44), 5, (1300 if calcified else 500,), -1)
        slices.append(hu.clip(-1024))
    return np.stack(slices)


def save_nifti(path, hu, spacing=(20, 5, 5)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    affine = np.diag([*(-step for step in spacing[::-1]), 1.0])  # head first, the front at the top
    nibabel.save(nibabel.Nifti1Image(hu.T, affine), path)


def write_findings(root, count=96):
    """root/data, and root/data.zarr in HU. Scans from 64 on are the val split."""
    rng, rows = np.random.default_rng(0), []
    for n in range(count):
        effusion, trapping, reticulation, calcified = (n >> bit & 1 for bit in range(4))
        hu = chest(
            n, effusion=effusion, trapping=trapping, reticulation=reticulation, calcified=calcified
        )
        save_nifti(root / f"data/s{n}.nii", hu)
        cells = [effusion, ("no", "Yes")[trapping], reticulation, rng.integers(2)]
        cells = [rng.choice(["", "NA"]) if rng.random() < 0.15 else cell for cell in cells]
        more = [("soft", "dense")[calcified], "FM"[n % 3 == 0], 20 + n % 60, "abc"[n % 3]]
        rows.append(",".join(map(str, [f"s{n}", "val" if n >= 64 else "train", *cells, *more])))
    header = ",".join(["scan", "split", *FINDINGS, "Noise", "core", "sex", "age", "grade"])
    labels = table(root / "labels.csv", header, *rows)
    whole = {"method": "ssfl", "spatial": False, "alpha": 1, "k": 1}
    crop(root / "data", root / "data.zarr", size=None, hu=True, labels=labels, **whole)
