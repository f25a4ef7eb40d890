"""The header of an NRRD file, parsed by pynrrd."""

import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import IO, Any

import numpy as np

from ctprep.errors import ScanError
from ctprep.sources.volumes.header import (
    AT_THE_END,
    VolumeHeader,
    is_identity,
    text_lines,
    unsupported,
)

COMPRESSIONS = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
# The format's names for each type. pynrrd keeps its own table private.
TYPE_NAMES = {
    "i1": "signed char,int8,int8_t",
    "u1": "uchar,unsigned char,uint8,uint8_t",
    "i2": "short,short int,signed short,signed short int,int16,int16_t",
    "u2": "ushort,unsigned short,unsigned short int,uint16,uint16_t",
    "i4": "int,signed int,int32,int32_t",
    "u4": "uint,unsigned int,uint32,uint32_t",
    "i8": "longlong,long long,long long int,signed long long,signed long long int,int64,int64_t",
    "u8": "ulonglong,unsigned long long,unsigned long long int,uint64,uint64_t",
    "f4": "float",
    "f8": "double",
}
TYPES = {name: code for code, names in TYPE_NAMES.items() for name in names.split(",")}
MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001}
SEGMENT = re.compile(r"Segment(\d+)_(Name|LabelValue):=(.*)")  # of 3D Slicer


def describe(file: IO[bytes]) -> VolumeHeader:
    import nrrd

    try:
        parsed = nrrd.read_header(_standard_lines(file))
    except StopIteration:
        raise ScanError("it is empty; fetch it again") from None
    except nrrd.NRRDError as error:
        raise ScanError(f"it has no valid NRRD header ({error!s:.80}); fetch it again") from None
    # Fields may be spelled with or without their spaces.
    fields = {key.replace(" ", ""): value for key, value in parsed.items()}

    encoding, kind = fields["encoding"].lower(), fields["type"].lower()
    if encoding not in COMPRESSIONS or kind not in TYPES:
        raise unsupported(f"its voxels are {kind} in the encoding {encoding}")
    compression, skip = COMPRESSIONS[encoding], fields.get("byteskip", 0)
    if fields.get("lineskip") or (compression and skip == AT_THE_END):
        raise unsupported("its voxels come after other data of unknown length")
    dtype = np.dtype(TYPES[kind])
    if dtype.itemsize > 1:
        dtype = dtype.newbyteorder(fields["endian"].lower())

    sizes = fields["sizes"].tolist()
    if not 0 < len(sizes) == fields["dimension"]:
        raise ValueError("its sizes do not match its dimension")
    axes, affine, identity = _space(fields, len(sizes))
    start = 0 if "datafile" in fields else file.tell()
    return VolumeHeader(
        shape=(*(sizes[axis] for axis in axes), 1, 1)[:3],
        dtype=dtype,
        affine=affine,
        identity=identity,
        volumes=math.prod(size for axis, size in enumerate(sizes) if axis not in axes),
        data_file=fields.get("datafile"),
        start=AT_THE_END if skip == AT_THE_END else start,
        compression=compression,
        skip=max(skip, 0),
    )


def segment_values(file: IO[bytes]) -> dict[str, str]:
    """The value of each segment that 3D Slicer names in the header."""
    found = filter(None, map(SEGMENT.match, takewhile(str.strip, text_lines(file))))
    pairs = {(match[1], match[2]): match[3].strip() for match in found}
    values = {number: value for (number, key), value in pairs.items() if key == "LabelValue"}
    return {pairs[n, "Name"].casefold(): v for n, v in values.items() if (n, "Name") in pairs}


def _standard_lines(file: IO[bytes]) -> Iterator[str]:
    """Without the writer's own `key:=value` pairs, which pynrrd would take for fields."""
    for line in text_lines(file):
        key, _, value = line.partition(":")
        if key in ("data file", "datafile") and (value.split()[0] == "LIST" or "%" in value):
            raise unsupported("its voxels are spread over a list of files")
        if ":=" not in line.partition(": ")[0]:
            yield line


def _space(fields: dict[str, Any], count: int) -> tuple[list[int], np.ndarray | None, str | None]:
    """The file's axes that run through space, their affine, and what an identity amounts to."""
    if "spacedirections" not in fields:
        return list(range(min(count, 3))), None, None
    directions = fields["spacedirections"]
    axes = [axis for axis in range(count) if not np.isnan(directions[axis]).all()][:3]
    steps = np.array([directions[axis][:3] for axis in axes]).T
    affine = np.eye(3, 4)
    affine[: len(steps), : len(axes)] = steps
    if len(axes) == 2:
        normal = np.cross(affine[:, 0], affine[:, 1])
        affine[:, 2] = normal / (np.linalg.norm(normal) or 1)
    affine[: len(steps), 3] = fields.get("spaceorigin", np.zeros(3))[: len(steps)]

    # Like ITK, take a space that is not named after the patient as LPS.
    space = fields.get("space", "").lower()
    right = space.startswith(("right-anterior", "ras"))
    anterior = right or space.startswith(("left-anterior", "las"))
    identity = f"S{'A' if anterior else 'P'}{'R' if right else 'L'}"
    unit = MILLIMETRES.get(fields.get("spaceunits", ["mm"])[0], 1.0)
    to_lps = np.diag([-unit if right else unit, -unit if anterior else unit, unit])
    return axes, to_lps @ affine, identity if is_identity(affine) else None
