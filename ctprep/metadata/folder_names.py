"""What a scan's path says of it: the fields of --layout, and the words of its folders."""

from collections import Counter
from collections.abc import Sequence

from ctprep.metadata.folder_words import NOT_A_CLASS, FolderWords, Levels, named_by_source
from ctprep.params import ReadOptions
from ctprep.sources.images import Pictures
from ctprep.sources.layout import Fit, Layout
from ctprep.sources.layout_fit import fit_scan, is_one_file
from ctprep.sources.layout_suggestions import scan_levels
from ctprep.sources.scan import SourceScan
from ctprep.support.vocabulary import (
    class_in,
    class_named,
    plain_class,
    simplified,
    split_in,
    split_named,
)


def fields_from_paths(
    source: str, scans: Sequence[SourceScan], options: ReadOptions, *, anonymous: bool = False
) -> dict[str, dict[str, str]]:
    """For each scan's id, what its path says: label, split, and any other field of --layout.

    With `anonymous`, a folder's own name is never inferred to be a label or a split.
    """
    layout = Layout(options.layout) if options.layout else None
    scans_in = Counter(scan.path for scan in scans)
    stated, folders = {}, {}
    for scan in scans:
        fit = fit_scan(layout, scan) if layout and scan.reader else None
        folders[scan.id] = _folders_to_read(scan, fit, shares_folder=scans_in[scan.path] > 1)
        stated[scan.id] = _of_part(scan) | (_stated(fit.fields) if fit else {})
    words = FolderWords(folders.values(), anonymous=anonymous)
    source_is_scan = scans_in[""] == 1
    label, split = (named_by_source(source, read, source_is_scan) for read in (class_in, split_in))
    inferred = {
        folder: {"label": words.label(folder) or label, "split": words.split(folder) or split}
        for folder in set(folders.values())
    }
    return {
        name: {field: v for field, v in (inferred[folder] | stated[name]).items() if v}
        for name, folder in folders.items()
    }


def _folders_to_read(scan: SourceScan, fit: Fit | None, *, shares_folder: bool) -> Levels:
    """The folders whose words may give the scan's label and split."""
    levels = tuple(fit.levels) if fit else scan_levels(scan)
    if is_one_file(scan) or (fit and fit.is_of_file and fit.file_prefix):
        return levels[:-1]
    levels = levels[:-1] if fit and fit.is_of_file else levels
    # The name of a scan's own folder counts only as a whole: `covid`, but not `test_12`.
    own = levels[-1] if levels else ""
    counts = class_named(own) or split_named(own) or (shares_folder and plain_class(own))
    return levels if counts else levels[:-1]


def _of_part(scan: SourceScan) -> dict[str, str]:
    """Folders in several zips that may be one scan count as one patient, so no split parts them."""
    if isinstance(scan.reader, Pictures) and scan.reader.is_part:
        return {"patient": f"*.zip/{scan.reader.folder.inside}"}
    return {}


def _stated(fields: dict[str, str]) -> dict[str, str]:
    stated = {name: value for name, value in fields.items() if name not in ("scan", "slice")}
    if label := stated.get("label"):
        stated["label"] = "" if simplified(label) in NOT_A_CLASS else plain_class(label) or label
    if found := split_in(stated.get("split", "")):
        stated["split"] = found.meaning
    return stated
