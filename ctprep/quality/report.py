"""The report: one page, and beside it the scans' pictures in parts that load when asked for."""

import html
import io
import json
import os
import re
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ctprep import __version__, sampling
from ctprep.errors import CtprepError, DamagedScanError, StorageError
from ctprep.methods import thumbnails
from ctprep.params import STANDARD_WINDOW
from ctprep.quality.findings import advice_for, check
from ctprep.stats.plot import distributions
from ctprep.stats.tables import tables
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.atomic import write_atomically
from ctprep.support.workers import Workers

SCANS_A_PART = 50
SCANS_WORTH_WORKERS = 1000
KDS_PICKS = 16
GENERATOR = '<meta name="generator" content="ctprep">'


def write_report(
    store: Store, out: str | os.PathLike[str], *, jobs: int | None = None, progress: bool = False
) -> Path:
    """Write into a new folder, or replace an earlier report. Returns the page's path."""
    page = Path(out, "index.html")
    is_report = page.is_file() and GENERATOR.encode() in page.read_bytes()[:500]
    if not is_report and Path(out).exists() and any(Path(out).iterdir()):
        raise CtprepError(f"{out} is not empty and is not a report; choose another --out")
    scans = list(store)
    write_atomically(page, [_page(store, scans).encode(errors="xmlcharrefreplace")])
    for old in Path(out, "scans").glob("part-*.js"):
        old.unlink()

    starts = range(0, len(scans), SCANS_A_PART)
    folder = Path(out, "scans").absolute()
    parts = [(folder, n, scans[start : start + SCANS_A_PART]) for n, start in enumerate(starts)]
    weights = [len(part[2]) for part in parts]
    workers = Workers(jobs, progress=progress)
    for outcome in workers.run(_write_part, parts, weights, "report", "scans", SCANS_WORTH_WORKERS):
        if outcome.error is not None:
            raise StorageError(f"cannot write the report: {outcome.error}")
    return page


def _json(value: Any) -> str:
    """Safe inside a script element, whatever users' text it holds."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _page(store: Store, scans: list[Scan]) -> str:
    store_tables = tables(store)
    row_of = {scan.id: row for row, scan in enumerate(scans)}
    picture = io.BytesIO()
    distributions(scans).savefig(picture, format="png", dpi=120)
    data = {
        "part": SCANS_A_PART,
        "advice": advice_for(store),
        "findings": [[f.kind, [row_of[i] for i in f.scans], f.detail] for f in check(store)],
        "scans": [
            [scan.id, scan.label, scan.split, scan.entry.slices, scan.entry.kept, *_figures(scan)]
            for scan in scans
        ],
    }
    assets = files("ctprep.quality") / "page"
    values = {
        "generator": GENERATOR,
        "title": html.escape(os.path.basename(store.path)),
        "summary": f"{len(scans):,} scans, {sum(s.entry.slices for s in scans):,} slices",
        "version": __version__,
        "tables": "\n".join(table.render("html") for table in store_tables),
        "distributions": b64encode(picture.getvalue()).decode(),
        "data": _json(data),
        "style": (assets / "report.css").read_text("utf-8"),
        "script": (assets / "report.js").read_text("utf-8"),
    }
    template = (assets / "report.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: values[match[1]], template)


def _figures(scan: Scan) -> tuple[int, int]:
    """In percent: the area that the boxes removed, and the lung area that the window holds."""
    entry = scan.entry
    return round(100 * entry.shares_removed / entry.slices), round(100 * entry.area_share)


def _write_part(part: tuple[Path, int, Sequence[Scan]], _threads: int) -> None:
    folder, number, scans = part
    script = f"partLoaded({number},{_json([_pictures(scan) for scan in scans])})"
    write_atomically(folder / f"part-{number}.js", [script.encode()])


def _middle(scan: Scan) -> tuple[float, float]:
    return scan.shape[1] / 2, scan.shape[2] / 2


def _stored_slice(scan: Scan, source_slice: int) -> int:
    depths = scan.to_source(np.arange(len(scan)), *_middle(scan))[:, 0]
    return int(np.abs(depths - source_slice).argmin())


def _pictures(scan: Scan) -> dict[str, Any]:
    try:
        details = scan.details()
        shown = details.preview["slice"]
        window = STANDARD_WINDOW if scan.params.hu else None
        crop = thumbnails.preview(scan.read(_stored_slice(scan, shown), hu_window=window))
    except DamagedScanError as error:
        return {"error": str(error)}
    picks = scan.to_source(sampling.kds(scan.kept_areas, KDS_PICKS, 0), *_middle(scan))[:, 0]
    picks = picks.round().clip(0, scan.entry.slices - 1).astype(int)
    return {
        "slice": shown,
        "source": details.preview["jpeg"],
        "crop": crop,
        "sides": [1, 1] if scan.params.size else scan.shape[1:],
        "shape": details.shapes[shown],
        "box": details.boxes[shown],
        "areas": details.areas,
        "window": scan.window,
        "picks": sorted(set(picks.tolist())),
    }
