"""The one place where a scan gets its label, split, patient and columns."""

from collections import defaultdict
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import normalised, spelled_once
from ctprep.metadata.recipe import (
    LABELS,
    MANIFEST,
    MASK,
    MIGRATED,
    SCAN_OPTIONS,
    Cells,
    KeptRow,
    KnownScan,
    Recipe,
    SourceRecipe,
)
from ctprep.support.vocabulary import answer_named, is_yes_no

GONE = "gone from its source"
PASSED_OVER = "not its study's best series"
EXCLUDED = "excluded: "
FOLDERS = "folders"
MUST_AGREE = ("label", "split", "patient")


class Metadata(NamedTuple):
    """These are also fields of a store's `Entry`."""

    label: str | None
    split: str | None
    patient: str | None
    columns: Cells
    label_column: str | None
    series: str | None
    header_patient: str | None
    patient_links: list[str]
    retired: str | None


def describe(recipe: Recipe) -> dict[str, Metadata]:
    """Every scan's metadata, by id. It raises CtprepError where two statements disagree."""
    answers = _answers(recipe)
    found = {
        scan_id: _cells(scan_id, scan, recipe.sources[source], answers[source])
        for source, scan_id, scan in recipe.scans()
    }
    spellings = _spellings([columns for columns, _, _ in found.values()])
    links = {key: group for group in recipe.same_patients for key in group}
    described = {}
    for source, scan_id, scan in recipe.scans():
        columns, values, label_column = found[scan_id]
        columns = {c: spellings[c].get(v, v) if c in spellings else v for c, v in columns.items()}
        patient = columns.get("patient") or scan.marks.patient
        own = spelled_once(patient or "")
        described[scan_id] = Metadata(
            label=values.get("label") or None,
            split=values.get("split") or None,
            patient=patient,
            columns=columns,
            label_column=label_column,
            series=scan.marks.series,
            header_patient=scan.marks.patient,
            patient_links=[key for key in links.get(own, ()) if key != own],
            retired=_left_out(scan_id, scan, recipe.sources[source]),
        )
    return described


def _cells(
    scan_id: str, scan: KnownScan, source: SourceRecipe, answers: dict[str, Cells]
) -> tuple[Cells, Cells, str | None]:
    """The scan's columns, its label and split, and the column that gave the label."""
    values = {name: value for name, value in scan.fields.items() if name in ("label", "split")}
    columns = {name: value for name, value in scan.fields.items() if name not in values}
    if "label" in values:
        values["label"] = answers[FOLDERS].get(values["label"], values["label"])
    said_by: dict[str, KeptRow | None] = dict.fromkeys(values)  # None is its folder
    label_column: str | None = "" if "label" in values else None
    for kind in (MIGRATED, MANIFEST, LABELS):
        own: dict[str, KeptRow] = {}
        for row in scan.rows.get(kind, ()):
            for name, value in row.cells.items():
                value = answers[kind].get(value, value) if name == "label" else value
                if name == MASK or (name in SCAN_OPTIONS and kind == MANIFEST):
                    continue
                if not value and said_by.get(name) is not None:
                    continue  # a manifest's empty cell clears only what a folder says
                earlier = values.get(name)
                contested = name in own or (kind == LABELS and name != "patient")
                if contested and earlier and _differ(name, earlier, value):
                    raise _conflict(row, scan_id, name, value, said_by[name], earlier)
                if name == "label" and value != earlier:
                    label_column = (
                        source.tables[kind].label_column if kind in source.tables else None
                    )
                columns[name] = value
                if name in MUST_AGREE:
                    values[name], said_by[name], own[name] = value, row, row
    return columns, values, label_column


def _differ(name: str, first: str, second: str) -> bool:
    return normalised(first) != normalised(second) if name == "patient" else first != second


def _conflict(
    row: KeptRow, scan_id: str, name: str, value: str, other: KeptRow | None, earlier: str
) -> CtprepError:
    start = f"{row} gives {scan_id} the {name} {value!r}, and"
    if other is not None:
        return CtprepError(
            f"{start} {other} gives it {earlier!r}; correct one of the two rows, "
            "and pass the table again"
        )
    return CtprepError(
        f"{start} its folder says {earlier!r}. Correct the row and pass --labels again, or move "
        f"the scan. If the folders do not mean a {name}, pass --layout with * in their place"
    )


def _answers(recipe: Recipe) -> dict[str, dict[str, Cells]]:
    """By source and kind of table, the labels such as 1 and 0 that mean positive and negative.

    They stay as they are where any table of the store has a third class beside them.
    """
    classes: dict[tuple[str, str], tuple[list[str], bool]] = {}
    for path, source in recipe.sources.items():
        labels = sorted({s.fields["label"] for s in source.scans.values() if "label" in s.fields})
        classes[path, FOLDERS] = (labels, bool(source.reading.layout) and is_yes_no(labels))
        classes |= {(path, kind): (t.classes, t.is_yes_no) for kind, t in source.tables.items()}
    literal = {label for labels, yes_no in classes.values() if not yes_no for label in labels}
    answers: dict[str, dict[str, Cells]] = defaultdict(lambda: defaultdict(dict))
    for (path, kind), (labels, yes_no) in classes.items():
        meanings = {label: answer for label in labels if (answer := answer_named(label))}
        if yes_no and literal.isdisjoint(meanings):
            answers[path][kind] = meanings
    return answers


def _spellings(all_columns: list[Cells]) -> dict[str, Cells]:
    """One spelling for each patient and centre: `Leeds` for `leeds` too."""
    spellings = {}
    for column in ("patient", "centre"):
        used = {columns[column] for columns in all_columns if column in columns}
        chosen: Cells = {}
        spellings[column] = {
            value: chosen.setdefault(normalised(value), value)
            for value in sorted(used, key=lambda value: (len(value), value))
        }
    return spellings


def _left_out(scan_id: str, scan: KnownScan, source: SourceRecipe) -> str | None:
    if scan.is_gone or (source.listed_only and MANIFEST not in scan.rows):
        return GONE
    if scan.exclusion:
        return EXCLUDED + scan.exclusion
    return PASSED_OVER if scan.best not in (None, scan_id) else None
