"""The header of a MetaImage file, understood as ITK does."""

import math
from typing import IO

import numpy as np

from ctprep.errors import ScanError
from ctprep.sources.volumes.header import VolumeHeader, is_identity, text_lines, unsupported

# MET_LONG has four bytes on every platform.
TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def describe(file: IO[bytes]) -> VolumeHeader:
    fields = _fields(file)

    def is_set(*keys: str) -> bool:
        return any(fields.get(key, "").startswith(("T", "t", "1")) for key in keys)

    def numbers(keys: str, default: np.ndarray) -> np.ndarray:
        """The value of the first of these keys, which all mean the same."""
        text = next((fields[key] for key in keys.split() if key in fields), None)
        return default if text is None else np.array(text.split(), float).reshape(default.shape)

    data_file = fields["ElementDataFile"]
    if data_file.split()[0] == "LIST" or ("%" in data_file and data_file.split()[-1].isdigit()):
        raise unsupported("its voxels are spread over a list of files")
    if "BinaryData" in fields and not is_set("BinaryData"):
        raise unsupported("its voxels are written as text")
    if (kind := fields["ElementType"].removesuffix("_ARRAY")) not in TYPES:
        raise unsupported(f"its voxels are of the type {kind}")

    sizes = [int(size) for size in fields["DimSize"].split()]
    if not 0 < (count := len(sizes)) == int(fields["NDims"]):
        raise ValueError("its DimSize does not match its NDims")
    directions = numbers("TransformMatrix Rotation Orientation", np.eye(count))  # a row an axis
    spacing = numbers("ElementSpacing ElementSize", np.ones(count))
    origin = numbers("Offset Position Origin", np.zeros(count))
    affine, axes = np.eye(3, 4), min(count, 3)
    affine[:axes, :axes] = (directions.T * spacing)[:axes, :axes]
    affine[:axes, 3] = origin[:axes]

    is_local = data_file.upper() == "LOCAL"
    byte_order = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    return VolumeHeader(
        shape=(*sizes, 1, 1)[:3],
        dtype=np.dtype(byte_order + TYPES[kind]),
        affine=affine,
        identity="SPL" if is_identity(affine) else None,
        volumes=math.prod(sizes[3:]) * int(fields.get("ElementNumberOfChannels", 1)),
        data_file=None if is_local else data_file,
        start=int(fields.get("HeaderSize", 0)) or (file.tell() if is_local else 0),
        compression="zlib" if is_set("CompressedData") else None,
    )


def _fields(file: IO[bytes]) -> dict[str, str]:
    fields = {}
    for line in text_lines(file):
        key, _, value = line.partition("=")
        fields[key.strip()] = value.strip()
        if fields.get("ElementDataFile"):  # always the last
            return fields
    raise ScanError("it has no complete MetaImage header; fetch it again or leave it out")
