"""File names that are safe and distinct on any file system, and the way back to their scans."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from ctprep.store.layout import scan_key
from ctprep.store.scan import Scan

DIGEST = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
SOURCE_SUFFIX = re.compile(r"-(nii-gz|nii|mha|mhd|nrrd|nhdr)(?=-[0-9a-f]{16}$)")
# Windows reserves the names of its devices.
SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,47}", re.I | re.A)


def name_of(scan: Scan) -> str:
    """It follows from the id alone, and ends in a digest of it."""
    return SOURCE_SUFFIX.sub("", scan_key(scan.id))


def mask_folders(masks: Collection[str]) -> dict[str, str]:
    """A mask's own name, wherever that is safe and distinct."""
    alike = Counter(mask.casefold() for mask in masks)
    return {
        mask: mask if SAFE_NAME.fullmatch(mask) and alike[mask.casefold()] == 1 else scan_key(mask)
        for mask in masks
    }


class Matcher:
    """A file belongs to the scan whose name's digest is in its path.

    So other programs may add to the name, as in NAME_0000.nii.gz or NAME/seg.nii.gz.
    """

    def __init__(self, scans: Iterable[Scan]) -> None:
        self._scans = {DIGEST.findall(name_of(scan))[-1]: scan for scan in scans}

    def scan_of(self, path: str) -> Scan | None:
        digests = reversed(DIGEST.findall(path.lower()))
        return next((self._scans[each] for each in digests if each in self._scans), None)
