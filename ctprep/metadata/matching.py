"""Which scans each row of a user's table means. A row that could mean several is refused."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from ctprep.errors import CtprepError
from ctprep.identity import DIGEST, uid_digest
from ctprep.metadata.table import Row, UserTable
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.scan import SourceScan
from ctprep.support.columns import KEY_KINDS, column_key, key_kind
from ctprep.support.text import some_of
from ctprep.support.vocabulary import answer_named, class_named, named_folders, split_named

ENDING = re.compile(r"(\.nii\.gz|\.nii|\.mha|\.mhd|\.nrrd|\.nhdr|\.zip)(?=/|#|$)")

Choices = list[list[SourceScan]]  # for each thing that a cell could name, its scans


@dataclass(frozen=True)
class Match:
    column: str  # the one that names the scans
    rows: list[tuple[Row, list[SourceScan]]]
    unmatched: list[Row]


def _path(text: str) -> str:
    text = text.encode(errors="surrogateescape").decode(errors="replace")  # in an ASCII locale
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _loose(text: str) -> str:
    return ENDING.sub("", _path(text).casefold())


class Matcher:
    def __init__(self, scans: Sequence[SourceScan]) -> None:
        self._scans = scans

    def match(self, table: UserTable) -> Match:
        """Key the table by the column that matches the most rows, the most exact kind first."""
        columns = sorted(
            filter(key_kind, table.header), key=lambda c: KEY_KINDS.index(key_kind(c) or "")
        )
        if not columns:
            raise CtprepError(f"{table.name} needs a header row that names a column `scan`")
        best: tuple[int, str, list[Choices]] = (-1, "", [])
        for column in columns:
            choices = self._choices([row.cells[column] for row in table.rows], key_kind(column))
            best = max(best, (sum(map(bool, choices)), column, choices), key=lambda b: b[0])
            if best[0] and (key_kind(column) == "scan" or best[0] == len(table.rows)):
                break
        _, column, choices = best
        if key_kind(column) == "any":  # an ID may be no more than the row's number
            self._require_agreement(table, column, choices, [c for c in columns if c != column])
        pairs = list(zip(table.rows, choices, strict=True))
        rows = [(row, _only(table, row, column, found)) for row, found in pairs if found]
        return Match(column, rows, [row for row, found in pairs if not found])

    def _require_agreement(
        self, table: UserTable, column: str, choices: list[Choices], others: list[str]
    ) -> None:
        for other in others:
            theirs = self._choices([row.cells[other] for row in table.rows], key_kind(other))
            for row, *both in zip(table.rows, choices, theirs, strict=True):
                first, second = ({s.id for scans in found for s in scans} for found in both)
                if first and second and first.isdisjoint(second):
                    raise CtprepError(
                        f"{table.where(row)}: its {column} means {min(first)}, and its {other} "
                        f"means {min(second)}; delete or rename the column that names no scans"
                    )

    def names_headers(self, cells: list[str]) -> bool:
        """Whether any of `cells` is the PatientID of a DICOM scan."""
        return not all(map(DIGEST.fullmatch, filter(None, cells))) and bool(
            self._by_patient_id(cells)
        )

    def _choices(self, cells: list[str], kind: str | None) -> list[Choices]:
        choices = [self._by_uid.get(uid_digest(cell)) or self._by_name(cell) for cell in cells]
        if kind == "patient" or (kind == "any" and not all(choices)):
            by_id = self._by_patient_id(cells)
            choices = [by_id.get(number) or other for number, other in enumerate(choices)]
        return choices

    @cached_property
    def _by_uid(self) -> dict[str, Choices]:
        index: dict[str, Choices] = defaultdict(lambda: [[]])
        for scan in self._scans:
            if scan.series is not None:
                for digest in {scan.series.series, scan.series.study}:
                    index[digest][0].append(scan)
        return dict(index)

    def _by_name(self, cell: str) -> Choices:
        """A whole id, else its end; a longer path that ends in an id; or a folder of scans."""
        exact, ends, whole = self._names
        if scan := exact.get(_path(cell)):
            return [[scan]]
        name = _loose(cell)
        if name in ends:
            return list(ends[name].values())
        parts = name.split("/")
        for start in range(1, len(parts)):
            # train/ct_scan_0 is not the ct_scan_0 of a SOURCE called test.
            above = named_folders("/".join(takewhile(named_folders, reversed(parts[:start]))))
            if found := whole.get("/".join(parts[start:])):
                return [s for s in found if above <= named_folders(s[0].source.replace("\\", "/"))]
        return []

    @cached_property
    def _names(self) -> tuple[dict[str, SourceScan], dict[str, dict], dict[str, Choices]]:
        exact: dict[str, SourceScan] = {}
        ends: dict[str, dict] = defaultdict(lambda: defaultdict(list))
        whole: dict[str, Choices] = defaultdict(list)
        for scan in self._scans:
            exact |= {_path(name): scan for name in (scan.id, scan.alias) if name}
            parts = scan.path.split("/") if scan.path else []
            for name in {scan.id, *("/".join(parts[:end]) for end in range(1, len(parts) + 1))}:
                loose = _loose(name).split("/")
                for start in range(len(loose)):
                    ends["/".join(loose[start:])][name].append(scan)
            whole[_loose(scan.id)].append([scan])
        return exact, dict(ends), dict(whole)

    @cached_property
    def _patients(self) -> list[tuple[str, bool, list[SourceScan]]]:
        """Each one's id, whether they have a birth date, and their scans. No cache holds ids."""
        patients = defaultdict(list)
        for scan in self._scans:
            if scan.series is not None:
                patients[scan.series.patient].append(scan)
        return [(*_identity(scans[0]), scans) for scans in patients.values()]

    def _by_patient_id(self, cells: list[str]) -> dict[int, Choices]:
        rows_of = defaultdict(list)
        for number, cell in enumerate(cells):
            if cell:
                rows_of[cell.casefold()].append(number)
        matched: dict[int, dict[str, list[SourceScan]]] = defaultdict(lambda: defaultdict(list))
        for patient_id, dated, scans in self._patients:
            for number in rows_of.get(patient_id.casefold(), ()):
                matched[number][scans[0].id if dated else ""] += scans
        # One id with two birth dates is two people; a blank date contradicts none.
        return {
            number: [[s for scans in groups.values() for s in scans]]
            if len(groups.keys() - {""}) < 2
            else list(groups.values())
            for number, groups in matched.items()
        }


def _identity(scan: SourceScan) -> tuple[str, bool]:
    assert isinstance(scan.reader, SeriesReader) and scan.series
    return scan.reader.patient_id(), scan.series.has_birth_date


def _only(table: UserTable, row: Row, column: str, choices: Choices) -> list[SourceScan]:
    """The row's own split and label may tell scans of one name apart."""
    narrowed = choices
    meanings: dict[str, Callable[[str], str | None]] = {"split": split_named, "label": _class_of}
    for header, cell in row.cells.items():
        role = column_key(header)
        if len(narrowed) > 1 and role in meanings and (value := meanings[role](cell)):
            narrowed = [scans for scans in narrowed if getattr(scans[0], role) in (value, None)]
    if len(narrowed) != 1:
        raise CtprepError(
            f"{table.where(row)}: its {column} matches several scans: "
            f"{some_of([scans[0].id for scans in choices])}. Write the scan's whole path, or add "
            "split and label columns"
        )
    return narrowed[0]


def _class_of(cell: str) -> str | None:
    return class_named(cell) or answer_named(cell)
