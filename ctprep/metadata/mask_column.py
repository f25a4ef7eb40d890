"""A table's `mask` column, which names the file of each scan's mask."""

import os
from collections.abc import Iterable
from itertools import islice

from ctprep.masks.listing import on_disk
from ctprep.masks.names import bare
from ctprep.metadata.key_column import stated_column
from ctprep.metadata.mask_options import absolute
from ctprep.metadata.recipe import MASK, Cells, MaskSet
from ctprep.metadata.table import Row, UserTable
from ctprep.support.vocabulary import NO_VALUE, simplified

HEADERS = ("mask", "masks", "mask_path", "mask_file", "segmentation")
CELLS_TRIED = 200
# Between the table's folder and the cell, which may be relative to --masks instead.
JOINT = "/./"


def mask_column(table: UserTable, sets: Iterable[MaskSet] | None) -> str | None:
    """A column of that name which holds no paths, but yes and no, say, is an ordinary one."""
    if (column := stated_column(table, HEADERS)) is None:
        return None
    folders = [os.path.dirname(table.name), *(each.location for each in sets or ())]
    cells = (cell for row in table.rows if (cell := _path_in(row, column)))
    is_path = (
        bare(cell) != cell or any(os.path.exists(os.path.join(f, cell)) for f in folders)
        for cell in islice(cells, CELLS_TRIED)
    )
    return column if any(is_path) else None


def mask_cell(table: UserTable, row: Row, column: str | None) -> Cells:
    """What the recipe keeps of the row's mask."""
    cell = column and _path_in(row, column)
    return {MASK: os.path.dirname(absolute(table.name)) + JOINT + cell} if cell else {}


def mask_locations(kept: str, sets: Iterable[MaskSet] | None) -> list[str]:
    """Where a kept cell may point: beside its table, and then in each --masks."""
    folder, _, cell = kept.partition(JOINT)
    folders = [folder or "/", *(each.location for each in sets or ())]
    return [absolute(os.path.join(each, os.path.expanduser(cell))) for each in folders]


def mask_path(kept: str) -> str:
    """A kept cell, for a table in another folder. One that is not found may lie in --masks."""
    (beside_table,) = mask_locations(kept, None)
    return beside_table if on_disk(beside_table) else kept.partition(JOINT)[2]


def _path_in(row: Row, column: str) -> str:
    cell = row.cells[column]
    return "" if simplified(cell) in {*NO_VALUE, "none"} else cell.replace("\\", "/")
