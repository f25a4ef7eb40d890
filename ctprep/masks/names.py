"""The part of a path that a scan and its mask have in common."""

import re
import unicodedata
from collections.abc import Collection

from ctprep.sources import images
from ctprep.sources.volumes.files import SUFFIXES

Key = tuple[tuple[str, ...], ...]  # the words of each folder, and of the file

MASK_WORDS = frozenset(
    [
        "mask",
        "masks",
        "msk",
        "seg",
        "segs",
        "segmentation",
        "segmentations",
        "label",
        "labels",
        "labelmap",
        "labelmaps",
        "lbl",
        "gt",
        "groundtruth",
        "annotation",
        "annotations",
        "roi",
        "rois",
    ]
)
SCAN_WORDS = frozenset(
    [
        "image",
        "images",
        "img",
        "imgs",
        "imaging",
        "ct",
        "cts",
        "scan",
        "scans",
        "volume",
        "volumes",
        "vol",
        "org",
        "orig",
        "dcm",
    ]
)
_ENDINGS = "|".join(map(re.escape, (*SUFFIXES, *images.SUFFIXES, ".zip")))
_ENDING = re.compile(rf"({_ENDINGS})(?=/|#|$)", re.IGNORECASE)
# nnU-Net and the Decathlon keep masks in labelsTr for the scans in imagesTr.
_WORD = re.compile(r"(?:images|labels)(?=t[rs]\b)|[^\W\d_]+|\d+")


def bare(path: str) -> str:
    """Without file endings."""
    return _ENDING.sub("", path)


def words(path: str) -> list[str]:
    """In lower case, and numbers without leading zeros."""
    found = _WORD.findall(unicodedata.normalize("NFC", bare(path)).casefold())
    return [word.lstrip("0") or "0" for word in found]


def says_mask(path: str) -> bool:
    return not MASK_WORDS.isdisjoint(words(path))


def path_key(path: str, ignored: Collection[str] = ()) -> Key:
    """`imagesTr/Case_07_ct.nii.gz` and `labelsTr/case-7-seg.nrrd` have the same key."""
    parts = (
        tuple(w for w in words(part) if not (w in MASK_WORDS or w in SCAN_WORDS or w in ignored))
        for part in path.split("/")
    )
    return tuple(filter(None, parts))
