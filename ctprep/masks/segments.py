"""3D Slicer numbers segments in the order in which they were drawn, which differs by patient."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

from ctprep.errors import ScanError
from ctprep.masks.listing import MaskFile
from ctprep.sources.volumes.files import VolumeFiles
from ctprep.sources.volumes.nrrd import segment_values


def other_numberings(masks: Mapping[str, MaskFile]) -> dict[str, str]:
    """By scan id, why a mask's values would mean other things than those of most masks."""
    values = {scan_id: _values(file) for scan_id, file in sorted(masks.items())}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for own in values.values():
        for name, value in own.items():
            counts[name][value] += 1
    usual = {name: count.most_common(1)[0][0] for name, count in counts.items()}
    return {
        scan_id: f"the mask {masks[scan_id].location} gives the segment {name!r} the value "
        f"{value}, but other masks give it {usual[name]}. Export them all as label maps with one "
        "colour table, or give each segment a folder and a --masks of its own"
        for scan_id, own in values.items()
        for name, value in own.items()
        if value != usual[name]
    }


def _values(mask: MaskFile) -> dict[str, str]:
    if isinstance(files := mask.content, VolumeFiles) and files.format == "nrrd":
        with suppress(ScanError), files.folder.open(files.file.name) as file:  # crop reports it
            return segment_values(file)
    return {}
