"""The --layout to suggest, where folders could give a label, split or patient that is missing."""

import shlex
from collections import Counter
from collections.abc import Sequence

from ctprep.metadata.folder_names import fields_from_paths
from ctprep.metadata.folder_words import HELD_OUT, NOT_A_CLASS, Levels
from ctprep.params import ReadOptions
from ctprep.sources.layout_suggestions import (
    are_ids,
    folder_layout,
    names_by_level,
    scan_levels,
    usual_depth,
)
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import (
    TRAIN,
    VAL,
    simplified,
    split_in,
)


def layout_advice(
    source: str,
    scans: Sequence[SourceScan],
    no_label: Sequence[SourceScan],
    no_split: Sequence[SourceScan],
    options: ReadOptions,
    *,
    anonymous: bool = False,
    held_out: Sequence[SourceScan] = (),
) -> list[str]:
    """Lines for the summary, where scans ended up with no label, no split or the split HELD_OUT."""
    if not (no_label or no_split or held_out):
        return []
    fields = fields_from_paths(source, scans, ReadOptions())
    if options.layout:
        return _passed_over(no_split, fields)
    paths = {scan.id: scan_levels(scan) for scan in scans if scan.reader and not scan.problem}
    private = {scan.id for scan in no_label if "label" in fields[scan.id]}
    private |= {s.id for s in held_out if fields[s.id].get("split", HELD_OUT) != HELD_OUT}
    if anonymous and (named := [paths[name] for name in sorted(private) if name in paths]):
        layout = folder_layout(_levels_like(named, paths))
        return [
            f"For {counted(len(named), 'scan')}, a folder's own name was not made a label or a "
            "split, since the store is anonymous.",
            "If those names identify nobody, keep them with, for example, --layout "
            f"{shlex.quote(layout)}.",
        ]

    def needs_label(name: str) -> bool:
        is_held_out = fields[name].get("split", TRAIN) not in (TRAIN, VAL)
        return not is_held_out and NOT_A_CLASS.isdisjoint(map(simplified, paths[name][:-1]))

    unlabelled = [paths[s.id] for s in no_label if s.id in paths and needs_label(s.id)]
    unsplit = [paths[scan.id] for scan in no_split if scan.id in paths]
    # Labels often come from a table. The folders may still say who the patient is.
    patient = [] if all(scan.series for scan in scans) else ["{patient}"]
    return _advice("label", unlabelled, paths, patient) or _advice("split", unsplit, paths, [])


def patient_advice(no_patient: Sequence[SourceScan], options: ReadOptions) -> list[str]:
    """Scans with no patient count as different people, but their folders may say otherwise."""
    if options.layout:
        return []
    paths = {scan.id: scan_levels(scan) for scan in no_patient if scan.path and not scan.problem}
    levels = _levels_like([*paths.values()], paths) if paths else []
    layout = folder_layout(levels)
    if "{patient}" not in layout:
        return []
    level = layout.split("/").index("{patient}")
    scans_in = Counter(path[: level + 1] for path in paths.values() if len(path) == len(levels))
    sharing = sum(count for count in scans_in.values() if count > 1)
    if not sharing or not are_ids(levels[level]):
        return []
    return [
        f"{sharing:,} scans share a folder with another scan, but count as different patients. If "
        f"each such folder is one patient, pass {_option(layout, paths)}."
    ]


def _option(layout: str, paths: dict[str, Levels]) -> str:
    others = sum(len(path) != layout.count("/") + 1 for path in paths.values())
    limit = f" (it does not suit {counted(others, 'scan')} at another depth)" if others else ""
    return f"--layout {shlex.quote(layout)}{limit}"


def _levels_like(some: Sequence[Levels], paths: dict[str, Levels]) -> list[list[str]]:
    """The names at each level of those `paths` that are as deep as most of `some`."""
    depth = usual_depth(some)
    return names_by_level([path for path in paths.values() if len(path) == depth])


def _advice(
    field: str, lacking: Sequence[Levels], paths: dict[str, Levels], also_useful: list[str]
) -> list[str]:
    """For the scans that lack `field`, unless the folders have nothing to offer."""
    if not lacking:
        return []
    levels = _levels_like(lacking, paths)
    layout = folder_layout(levels)
    gives_field = f"{{{field}}}" in layout
    if not gives_field and not any(each in layout for each in also_useful):
        return []
    shown = " / ".join(f"[{some_of(names)}]" for names in levels)
    seen = f"No {field} for {counted(len(lacking), 'scan')}. The folder levels are {shown}."
    advice = f"State what the levels mean with, for example, {_option(layout, paths)}"
    lines = [seen if gives_field else f"{seen} --labels reads labels from a table.", f"{advice}."]
    if "{split}" in layout and not any(map(split_in, levels[layout.split("/").index("{split}")])):
        lines.insert(
            1,
            "Only a split called train is trained on. If those folders are hospitals, write "
            "{centre} in place of {split} below.",
        )
    return lines


def _passed_over(no_split: Sequence[SourceScan], fields: dict[str, dict[str, str]]) -> list[str]:
    """Scans without a split may be trained on, so a layout must not hide val/ or test/ unseen."""
    lost = [scan.id for scan in no_split if fields[scan.id].get("split", TRAIN) != TRAIN]
    if not lost:
        return []
    return [
        f"No split for {counted(len(lost), 'scan')} in held-out folders, such as "
        f"{lost[0]}. To keep them out of training, write {{split}} at that level of the layout."
    ]
