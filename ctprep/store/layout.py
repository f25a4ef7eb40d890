"""Where things lie in a store, and its metadata documents."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ctprep.params import THUMBNAIL, Params
from ctprep.store.files import Files
from ctprep.store.migrations import FORMAT, entry_from
from ctprep.store.records import Details, Entry
from ctprep.store.shard import Shard, crc32c

METADATA = "zarr.json"
SCANS = "scans"
INDEX = "index"
RECIPE = "recipe"
LABELS = "labels"  # OME-Zarr's word for masks
RESERVED = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")  # on Windows
LOCK = f"{INDEX}/writer.lock"
KEY = re.compile(r"[a-z0-9_-]*[0-9a-f]{16}")
SEAL = b'"ctprep_checksum":%d,'
_ENCODER = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


class DocumentError(Exception):
    """A metadata document is not what was written."""


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=8)
def params_digest(params: Params) -> str:
    """Defaults are left out, so that a parameter added later changes no existing digest."""
    first = {"k", "t", "alpha", "size", "method", "spatial"}
    defaults = Params().to_dict()
    return digest({n: v for n, v in params.to_dict().items() if n in first or v != defaults[n]})


@lru_cache(maxsize=64)
def scan_key(scan_id: str) -> str:
    """A folder name that is safe on every file system, whatever the id holds."""
    readable = re.sub(r"[^a-z0-9_]+", "-", scan_id.lower())[-48:].strip("-_")
    return f"{readable}-{digest(scan_id)}".lstrip("-")


def scan_folder(key: str) -> str:
    return f"{SCANS}/{key}"


def stored_shape(entry: Entry, params: Params) -> tuple[int, int, int]:
    z, y, x = entry.stored_shape or (entry.kept, params.size or 0, params.size or 0)
    return z, y, x


def mask_folder(name: str) -> str:
    """The mask's own name, where that is safe on every file system."""
    is_safe = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name) and not RESERVED.fullmatch(name)
    return name if is_safe else scan_key(name)


def shards(entry: Entry, params: Params, lengths: Mapping[str, Any] | None = None) -> list[Shard]:
    """The pixels, the thumbnails, and then the masks in the order of their names."""
    folder, shape = scan_folder(scan_key(entry.id)), stored_shape(entry, params)

    def compressed(array: str, dtype: str) -> Shard:
        return Shard(f"{folder}/{array}", shape, dtype, True, (lengths or {}).get(array))

    return [
        compressed("0", "int16") if params.hu else Shard(f"{folder}/0", shape),
        Shard(f"{folder}/thumbnails", (entry.slices, THUMBNAIL, THUMBNAIL)),
        *(
            compressed(f"{LABELS}/{mask_folder(name)}/0", entry.masks[name]["dtype"])
            for name in sorted(entry.masks)
        ),
    ]


def below_scan(shard: Shard) -> str:
    """The array's folder, from its scan's."""
    return shard.array.split("/", 2)[2]


def encode(document: Any) -> bytes:
    return _ENCODER.encode(document).encode()


def group(**attributes: Any) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def closed_folder(**attributes: Any) -> dict[str, Any]:
    """An array with no elements. In a group, zarr would warn of every file that is not its own."""
    return group(**attributes) | {
        "node_type": "array",
        "shape": [0],
        "data_type": "uint8",
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1]}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "bytes"}],
        "dimension_names": ["none"],
    }


def metadata_name(folder: str) -> str:
    return f"{folder}/{METADATA}".lstrip("/")


def write_document(
    files: Files, folder: str, document: dict[str, Any], *, sync: bool = False
) -> None:
    files.write(metadata_name(folder), [encode(document)], sync=sync)


def write_array_metadata(files: Files, shard: Shard) -> None:
    files.write(metadata_name(shard.array), [_array_metadata(replace(shard, array=""))])


@lru_cache(maxsize=16)
def _array_metadata(shard: Shard) -> bytes:
    return encode(shard.metadata())


def write_sealed(files: Files, folder: str, document: dict[str, Any]) -> None:
    """Write it with a checksum of the whole document among its attributes."""
    data = encode(document)  # once, since that is slow; its first key is "attributes"
    sealed = data.replace(b":{", b":{" + SEAL % crc32c(data), 1)
    files.write(metadata_name(folder), [sealed])


def read_sealed(files: Files, folder: str) -> dict[str, Any]:
    name = metadata_name(folder)
    data = files.read(name)
    try:
        document = json.loads(data)
        checksum = document["attributes"].pop("ctprep_checksum")
        # Encoding is slow, and is needed only where the file is not as `write_sealed` leaves it.
        as_sealed = data.replace(SEAL % checksum, b"", 1)
        if checksum == crc32c(as_sealed) or checksum == crc32c(encode(document)):
            return dict(document["attributes"])
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        pass
    raise DocumentError(f"{files.path(name)} fails its checksum")


def write_scan_record(files: Files, entry: Entry, details: Details, ome: dict[str, Any]) -> None:
    """This write is the commit point: the scan exists from here on."""
    record = {"format": FORMAT, "entry": vars(entry), "details": vars(details)}
    write_sealed(files, scan_folder(scan_key(entry.id)), group(ome=ome, ctprep=record))


def read_scan_record(files: Files, key: str) -> tuple[Entry, Details, dict[str, Any]]:
    attributes = read_sealed(files, scan_folder(key))
    record = attributes["ctprep"]
    return entry_from(record["entry"], record), Details(**record["details"]), attributes["ome"]
