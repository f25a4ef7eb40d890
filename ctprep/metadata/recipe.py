"""The recipe: all that the user has stated about a store's scans, and what was seen of each.

`describe` turns it into every scan's label, split and patient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ctprep.identity import Marks
from ctprep.params import ReadOptions

Cells = dict[str, str]

# The kinds of table. A later one's cells come before an earlier one's.
MIGRATED, MANIFEST, LABELS, EXCLUDE = "migrated", "manifest", "labels", "exclude"
POINTS = "points"  # its cells belong to the points, and not to their scan
# Kept cells that are no columns: the path of a row's mask, and the coordinates of its points.
MASK, POSITION = "(mask)", "(position)"
HIDDEN_PATH = "hidden"  # stands for a mask's path in an anonymous store
# A manifest's own columns: what headers say, and how to read each scan.
FROM_HEADERS = ("kernel", "thickness", "image_type", "body_part")
SCAN_OPTIONS = ("hu_offset", "orientation")
OWN_COLUMNS = (*FROM_HEADERS, *SCAN_OPTIONS)
# Holds the excluded scans of a format 1 store whose source it did not record.
NO_SOURCE = ""


class RowKey(NamedTuple):
    """Which scans a row names. Empty parts name nothing."""

    uid: str = ""  # the digest of a series or study UID
    exact: str = ""  # an id
    ends: tuple[str, ...] = ()  # a loosely spelled path, then each of its shorter ends
    above: tuple[tuple[str, ...], ...] = ()  # the class and split that were cut off each end
    folder: str = ""  # a whole path below the source
    patient: str = ""  # a patient's key; with `folder`, both must match
    level: tuple[int, ...] = ()  # the depth and height of folders that are named after patients

    def digested(self, digest: Callable[[str], str]) -> "RowKey":
        uid, exact, folder = (part and digest(part) for part in (self.uid, self.exact, self.folder))
        ends = tuple(map(digest, self.ends))
        return self._replace(uid=uid, exact=exact, ends=ends, folder=folder)


class KeptRow(NamedTuple):
    table: str  # its file's name
    number: int
    cells: Cells

    def __str__(self) -> str:
        return f"{self.table}, row {self.number}"


@dataclass(frozen=True)
class KeptTable:
    """What is kept of the tables of one kind, beside the rows that are bound to scans."""

    waiting: list[tuple[RowKey, KeptRow]] = field(default_factory=list)  # for scans yet to come
    is_whole: bool = True  # whether every row that could wait does
    is_salted: bool = False  # whether the keys were digested again, with the id map's secret
    label_column: str | None = None
    classes: list[str] = field(default_factory=list)  # of all its rows, matched or not
    is_yes_no: bool = False  # whether its 1 and 0 may stand for positive and negative
    patient_keys: dict[str, list[str]] = field(default_factory=dict)  # saves digesting ids again


@dataclass(frozen=True)
class ColumnOptions:
    """What the user states about the columns of tables."""

    key: tuple[str, ...] = ()
    label_column: tuple[str, ...] = ()
    patient_column: tuple[str, ...] = ()
    keep_column: tuple[str, ...] = ()


class MaskSet(NamedTuple):
    """One --masks."""

    name: str
    location: str  # an absolute path


@dataclass(frozen=True)
class MaskOptions:
    """None where nothing was stated, and empty where the user cleared it."""

    masks: tuple[MaskSet, ...] | None = None
    roi: tuple[str, ...] | None = None

    def over(self, earlier: "MaskOptions") -> "MaskOptions":
        """What a run leaves out stays as it was."""
        return MaskOptions(
            earlier.masks if self.masks is None else self.masks,
            earlier.roi if self.roi is None else self.roi,
        )


@dataclass(frozen=True)
class KnownScan:
    marks: Marks
    path: str = ""  # below its source
    has_birth_date: bool = False
    fields: Cells = field(default_factory=dict)  # what its path says
    rows: dict[str, list[KeptRow]] = field(default_factory=dict)  # by kind of table
    former_ids: list[str] = field(default_factory=list)  # by which a table may still name it
    best: str | None = None  # under --series best, the id of its study's chosen series
    is_gone: bool = False  # it is remembered, so that its rows apply if it comes back
    failure: str | None = None

    @property
    def exclusion(self) -> str | None:
        rows = self.rows.get(EXCLUDE)
        return rows[0].cells["reason"] if rows else None

    def mask_rows(self) -> list[tuple[KeptRow, str]]:
        """The rows that name a mask, each with its path."""
        rows = (row for kind in sorted(self.rows) for row in self.rows[kind])
        return [(row, row.cells[MASK]) for row in rows if MASK in row.cells]


@dataclass(frozen=True)
class SourceRecipe:
    scans: dict[str, KnownScan] = field(default_factory=dict)  # by id
    reading: ReadOptions = field(default_factory=ReadOptions)
    columns: ColumnOptions = field(default_factory=ColumnOptions)
    tables: dict[str, KeptTable] = field(default_factory=dict)  # by kind
    listed_only: bool = False  # whether a manifest chooses its scans
    masks: MaskOptions = field(default_factory=MaskOptions)


@dataclass(frozen=True)
class Recipe:
    sources: dict[str, SourceRecipe] = field(default_factory=dict)  # by absolute path
    series: str = "all"  # or "best"
    same_patients: list[list[str]] = field(default_factory=list)  # keys that are one person
    map_id: str | None = None  # in an anonymous store, a digest of its id map's secret

    def scans(self) -> Iterator[tuple[str, str, KnownScan]]:
        """Each scan with its source and id."""
        for source, part in self.sources.items():
            for scan_id, scan in part.scans.items():
                yield source, scan_id, scan

    def tables(self) -> list[KeptTable]:
        """Each table once, though the sources of one run all hold it."""
        held = (table for source in self.sources.values() for table in source.tables.values())
        return list({id(table): table for table in held}.values())

    def excluded(self) -> dict[str, str]:
        return {i: scan.exclusion for _, i, scan in self.scans() if scan.exclusion}
