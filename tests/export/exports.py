"""Small scans with masks, and what was exported from them."""

from pathlib import Path

import nibabel
import numpy as np
from helpers import cropped, read_csv, run

SHAPE = (6, 20, 16)
# From (slice, row, column) to LPS: head first, with the front at the top.
CLEAN = np.array([[0, 0, 1.5, -10], [0, 2.0, 0, -20], [-4.0, 0, 0, 30], [0, 0, 0, 1]])


def body(seed, shape=SHAPE):
    """HU: air around noise, which is strong enough to tell the scans apart."""
    hu = np.full(shape, -1000, np.int16)
    hu[:, 3:-3, 3:-3] = np.random.default_rng(seed).choice([-850, 40], hu[:, 3:-3, 3:-3].shape)
    return hu


def block(value=1, rows=slice(5, 9)):
    mask = np.zeros(SHAPE, np.uint8)
    mask[1:3, rows, 4:7] = value
    return mask


def save_nifti(path, array, affine=CLEAN):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    ras = np.diag([-1, -1, 1, 1]) @ affine[:, [2, 1, 0, 3]]
    nibabel.save(nibabel.Nifti1Image(array.T, ras), path)


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj).T


def whole(source="data", store="data.zarr", **options):
    """A store of the uncut scans."""
    defaults = {"size": None, "hu": True, "method": "ssfl", "spatial": False, "alpha": 1}
    return cropped(source, store, **defaults | options)


def scans_with(masks, **options):
    """`masks` gives each scan's masks, by name."""
    for seed, (scan, own) in enumerate(masks.items()):
        if not Path(f"data/{scan}.nii").exists():
            save_nifti(f"data/{scan}.nii", body(seed))
        for name, mask in own.items():
            save_nifti(f"{name}/{scan}.nii", mask)
    names = sorted({name for own in masks.values() for name in own})
    return whole(**({"masks": names} if names else {}), **options)


def export(*options, out="out", status=0):
    return run("export", "--out", out, "-j", 1, *options, status=status).output


def restore(folder, *options, out="back", status=0):
    return run("restore", folder, "--out", out, "-j", 1, *options, status=status).output


def rows(out="out"):
    return {row["id"].removesuffix(".nii"): row for row in read_csv(f"{out}/scans.csv")}


def visible(folder):
    """The bytes of each file, without the journal."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in found.items() if name[0] != "."}
