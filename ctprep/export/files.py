"""Writing a volume as NIfTI, NumPy or PNG, a few slices at a time.

`blocks` hold the voxels in C order, as arrays of one type. An affine is 4 × 4, and leads from
(slice, row, column) to LPS millimetres, as `Scan.affine` does.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path

import numpy as np
from isal import isal_zlib

from ctprep.errors import ScanError
from ctprep.grid import MOST_AFFINE_ERROR_MM

NIFTI, NPY = ".nii.gz", ".npy"
PNG_HU_OFFSET = 1024  # a store holds nothing below −1024, and PNG has no negative values
GZIP_LEVEL, GZIP_WRAPPER = 1, 31
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
REVERSED_AXES = [2, 1, 0, 3]  # NIfTI counts the fastest axis first


def farthest_apart(first: np.ndarray, second: np.ndarray, shape: Sequence[int]) -> float:
    """The longest distance between the places that two affines give to one voxel."""
    corners = np.array([*product(*((0, length - 1) for length in shape), [1])])
    return float(np.linalg.norm(corners @ (first - second).T, axis=1).max())


def is_sheared(affine: np.ndarray, shape: Sequence[int]) -> bool:
    """Whether its axes are further from right angles than rounded positions can explain."""
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    left, _, right = np.linalg.svd(affine[:3, :3] / lengths)
    square = affine.copy()
    square[:3, :3] = left @ right * lengths
    return farthest_apart(affine, square, shape) > MOST_AFFINE_ERROR_MM


def write_nifti(
    path: Path,
    blocks: Iterable[np.ndarray],
    shape: Sequence[int],
    affine: np.ndarray | None,
    *,
    is_nominal: bool = False,
) -> None:
    """`shape` may start with a number of channels. A nominal affine gives only the directions."""
    from nibabel import Nifti1Header

    dtype, blocks = _with_type(blocks)
    header = Nifti1Header()
    header.set_data_shape(shape[::-1])
    header.set_data_dtype(dtype)
    if affine is not None:
        ras = LPS_TO_RAS @ affine[:, REVERSED_AXES]
        code = "aligned" if is_nominal else "scanner"
        header.set_sform(ras, code)
        # A qform cannot hold a shear, and programs that prefer it would misplace the voxels.
        header.set_qform(ras, "unknown" if is_sheared(affine, shape[-3:]) else code)
    if is_nominal:
        header["descrip"] = "The source gives no position or voxel size."
    elif affine is not None:
        header.set_xyzt_units("mm")
    header.write_to(start := io.BytesIO())
    gzip = isal_zlib.compressobj(GZIP_LEVEL, wbits=GZIP_WRAPPER)
    with open(path, "wb") as file:
        file.write(gzip.compress(start.getvalue()))
        file.writelines(gzip.compress(np.ascontiguousarray(block).data) for block in blocks)
        file.write(gzip.flush())


def write_npy(path: Path, blocks: Iterable[np.ndarray], shape: Sequence[int]) -> None:
    dtype, blocks = _with_type(blocks)
    header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(np.ascontiguousarray(block).data for block in blocks)


def png_names(slices: int) -> list[str]:
    """They sort into the order of the slices in any program."""
    return [f"{index:0{max(4, len(str(slices)))}}.png" for index in range(slices)]


def write_pngs(folder: Path, blocks: Iterable[np.ndarray], slices: int, offset: int = 0) -> None:
    """uint8 stays as it is. Other integers get 16 bits, after `offset` is added."""
    import cv2

    for name, image in zip(png_names(slices), chain.from_iterable(blocks), strict=True):
        if image.dtype != np.uint8:
            if int(image.min()) + offset < 0 or int(image.max()) + offset >= 2**16:
                raise ScanError("a PNG holds only values from 0 to 65,535; use --format npy")
            image = image.astype(np.uint16) + np.uint16(offset)
        (folder / name).write_bytes(cv2.imencode(".png", image)[1].data)


def _with_type(blocks: Iterable[np.ndarray]) -> tuple[np.dtype, Iterator[np.ndarray]]:
    rest = iter(blocks)
    first = next(rest)
    return first.dtype, chain([first], rest)
