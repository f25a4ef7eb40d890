"""Finding the scans in a user's sources."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ctprep.errors import CtprepError
from ctprep.natural import natural_key
from ctprep.progress import progress_bar
from ctprep.sources import images
from ctprep.sources.found import Discovery, Failure, Found, Placed, fingerprint
from ctprep.sources.naming import FolderNames
from ctprep.sources.walk import Listing, walk
from ctprep.summary import skipped_lines
from ctprep.vocabulary import class_named

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# Fewer pictures than this, beside other scans, are figures or previews.
FEWEST_SLICES_BESIDE_SCANS = 3


def resolve_sources(sources: Sources) -> list[str]:
    """Absolute paths, each once. A link keeps its own name, which may become an id."""
    resolved = []
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        parent, name = os.path.split(os.path.abspath(os.path.expanduser(source)))
        resolved.append(os.path.join(os.path.realpath(parent), name))
        if not os.path.exists(resolved[-1]):
            raise CtprepError(
                f"{source} does not exist. Name the folder that holds your scans, as in "
                "`ctprep crop FOLDER`, or write example scans with `ctprep demo`"
            )
    return list(dict.fromkeys(resolved))


def discover(
    sources: Sequence[str], *, avoid: str | None = None, progress: bool = False
) -> Discovery:
    """The scans in `sources`, in natural order. `avoid` is a folder to stay out of."""
    found = Discovery(sources=list(sources))
    for source in sources:
        scans = _scans_in(source, found, avoid, progress)
        names = FolderNames(source, [scan.path for scan in scans])
        found.scans += [
            replace(scan, label=names.label(scan.path), split=names.split(scan.path))
            for scan in scans
        ]
    found.scans.sort(key=lambda scan: natural_key(scan.id))
    return found


def refuse_repeats(scans: Iterable[Placed]) -> None:
    """Refuse one id for two scans, and one scan under two ids, as overlapping sources give."""
    by_id: dict[str, Placed] = {}
    by_place: dict[str, Placed] = {}
    for scan in scans:
        first = by_id.setdefault(scan.id, scan)
        if first is not scan:
            raise CtprepError(
                f"the id {scan.id} names a scan in {first.source} and one in {scan.source}. "
                "Give a SOURCE that holds both, so that their ids differ, or use two stores"
            )
        first = by_place.setdefault(os.path.join(scan.source, scan.path).rstrip("/"), scan)
        if first.source != scan.source:
            raise CtprepError(
                f"{first.id} in {first.source} and {scan.id} in {scan.source} are the same "
                "files. Give the same SOURCE each time, or use another store"
            )


def nothing_found(found: Discovery) -> CtprepError:
    message = (
        f"found no scans in {', '.join(found.sources)}. A scan is a DICOM CT series, a NIfTI file, "
        "or a folder of JPEG, PNG, TIFF or BMP slices."
    )
    return CtprepError("\n".join([message, *skipped_lines(found.skipped)]))


def _scans_in(source: str, found: Discovery, avoid: str | None, progress: bool) -> list[Found]:
    scans = []
    above_scans: set[str] = set()
    with progress_bar("list", None, "files", show=progress) as bar:
        for listing in walk(source, found, avoid=avoid):
            folder = listing.folder
            pictures = []
            for file in listing.files:
                if file.name.lower().endswith(images.SUFFIXES):
                    pictures.append(file)
                else:
                    found.skip("other files", folder.below(file.name))
            if pictures:
                beside_scans = folder.path in above_scans
                scans += _stack(source, Listing(folder, pictures), beside_scans, found)
            if pictures or folder.path in above_scans:
                parts = folder.path.split("/")
                above_scans.update("/".join(parts[:depth]) for depth in range(len(parts)))
            bar.update(len(listing.files))
    return scans


def _stack(source: str, listing: Listing, beside_scans: bool, found: Discovery) -> list[Found]:
    folder, pictures = listing
    slices = images.slices_among(pictures)
    if beside_scans and len(slices) < FEWEST_SLICES_BESIDE_SCANS:
        slices = []
    if len(slices) < len(pictures):
        example = folder.below(min(set(pictures) - set(slices)).name)
        found.skip("pictures that are not part of a stack", example, len(pictures) - len(slices))
    if not slices:
        return []
    if class_named(os.path.basename(folder.path)):
        cause = (
            f"{len(slices)} images lie directly in this class folder, and may be of different "
            "patients; give each scan a folder of its own below it"
        )
        found.failures.append(Failure(folder.path, cause))
        return []
    reader = images.StackReader.of(folder, slices)
    scan_id = folder.path or os.path.basename(source)
    return [Found(scan_id, source, folder.path, "images", len(slices), fingerprint(slices), reader)]
