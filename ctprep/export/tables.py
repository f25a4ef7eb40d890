"""The tables beside the exported files."""

from collections.abc import Mapping, Sequence

from ctprep.export.names import name_of
from ctprep.export.scan_files import ScanFiles
from ctprep.export.survey import Facts
from ctprep.support.columns import ATTRIBUTES
from ctprep.support.tables import to_csv

SCANS, POINTS = "scans.csv", "points.csv"
Row = dict[str, object]


def tables(
    exported: Sequence[ScanFiles],
    facts: Mapping[str, Facts],
    patients: Mapping[str, str],
    folds: Sequence[set[str]],
) -> dict[str, str]:
    """The text of each table, by its file name."""
    fold_of = {scan_id: number for number, fold in enumerate(folds) for scan_id in fold}
    scans, columns, points = [], [], []
    for files in exported:
        scan, spacing = files.scan, facts[files.scan.id].spacing or []
        row: Row = {"file": files.image, "name": name_of(scan), "id": scan.id}
        row |= {role: getattr(scan, role) for role in ATTRIBUTES}
        row |= {"patient_group": patients[scan.id], "flags": " ".join(scan.flags)}
        row |= {f"spacing_{axis}": f"{mm:.6g}" for axis, mm in zip("zyx", spacing, strict=False)}
        row |= {f"mask:{mask}": path for mask, path in files.masks.items()}
        row |= {"label_map": files.label_map[0]} if files.label_map else {}
        row |= {"fold": fold_of[scan.id]} if scan.id in fold_of else {}
        scans.append(row)
        columns.append(
            {name: cell for name, cell in scan.columns.items() if name not in ATTRIBUTES}
        )
        points += [({"file": files.image, "id": scan.id}, point) for point in facts[scan.id].points]
    texts = {SCANS: _joined(scans, columns)}
    return texts | ({POINTS: _joined(*zip(*points, strict=True))} if points else {})


def _joined(own: Sequence[Mapping[str, object]], users: Sequence[Mapping[str, object]]) -> str:
    """Our columns and then the user's, which get a prefix where ours have the same name."""
    first, second = ([*dict.fromkeys(n for row in rows for n in row)] for rows in (own, users))
    header = first + [f"column:{name}" if name in first else name for name in second]
    rows = ([*map(a.get, first), *map(b.get, second)] for a, b in zip(own, users, strict=True))
    return to_csv([header, *rows])
