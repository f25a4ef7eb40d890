"""The report: one page, and beside it the scans' pictures, which load when they are shown."""

import html
import json
import os
import re
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from ctprep import __version__
from ctprep.errors import CtprepError, StorageError
from ctprep.quality.report_data import page_data, store_name
from ctprep.quality.report_pictures import SCANS_A_PART, SLICES_A_SHEET, PartWriter
from ctprep.stats.tables import tables
from ctprep.store.layout import digest
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.atomic import write_atomically, write_text
from ctprep.support.text import counted
from ctprep.support.workers import Workers

SLICES_WORTH_WORKERS = 3000
GENERATOR = '<meta name="generator" content="ctprep">'
UNFINISHED = f"<!doctype html>{GENERATOR}<p>This report is not finished. Run ctprep report again."
# In the order in which they need each other.
SCRIPTS = ("dom", "address", "scans", "marks", "pictures", "list", "viewer", "charts", "main")


def write_report(
    store: Store,
    out: str | os.PathLike[str],
    *,
    all_slices: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> Path:
    """Write into a new folder, or replace an earlier report. Returns the page's path."""
    page = Path(out, "index.html")
    if not (page.is_file() and GENERATOR.encode() in page.read_bytes()[:500]):
        if Path(out).exists() and any(Path(out).iterdir()):
            raise CtprepError(f"{out} is not empty and is not a report; choose another --out")
        write_text(page, UNFINISHED)  # so that a run that was stopped can be repeated
    excluded = store.excluded
    scans = [*store, *(scan for scan in store.retired.values() if scan.id in excluded)]

    # Other pictures get another folder, so a tab that was left open never shows the wrong ones.
    contents = [(s.id, s.entry.fingerprint, s.entry.content, s.entry.annotations) for s in scans]
    edition = digest(__version__, all_slices, contents)
    writer = PartWriter(Path(out, "scans", edition).absolute(), all_slices)
    damaged = _write_pictures(writer, scans, Workers(jobs, progress=progress))
    data = page_data(store, scans, damaged)
    data["pictures"] = {"folder": f"scans/{edition}", "part": SCANS_A_PART, "sheet": SLICES_A_SHEET}
    write_atomically(page, [_page(store, data).encode(errors="xmlcharrefreplace")])
    _delete_pictures(Path(out, "scans"), but=edition)
    return page


def _write_pictures(writer: PartWriter, scans: list[Scan], workers: Workers) -> dict[str, str]:
    """Returns what is wrong with each damaged scan, by id."""
    starts = range(0, len(scans), SCANS_A_PART)
    parts = [(start, scans[start : start + SCANS_A_PART]) for start in starts]
    weights = [sum(writer.shown(len(scan)) for scan in members) for _, members in parts]
    damaged: dict[str, str] = {}
    for outcome in workers.run(writer, parts, weights, "report", "slices", SLICES_WORTH_WORKERS):
        if outcome.error is not None:
            raise StorageError(f"cannot write the report: {outcome.error}")
        damaged |= outcome.result
    return damaged


def _delete_pictures(folder: Path, *, but: str) -> None:
    for old in folder.glob("part-*.js"):  # of ctprep 0.1.0
        old.unlink()
    for old in folder.glob("[0-9a-f]" * len(but)):
        if old.name != but:
            shutil.rmtree(old)


def _page(store: Store, data: dict[str, Any]) -> str:
    assets = files("ctprep.quality") / "page"
    slices = sum(scan.entry.slices for scan in store)
    values = {
        "generator": GENERATOR,
        "title": html.escape(store_name(store)),
        "summary": f"{counted(len(store), 'scan')}, {counted(slices, 'slice')}",
        "version": __version__,
        "tables": "\n".join(table.render("html") for table in tables(store)) if len(store) else "",
        # With no "<", users' text cannot end the script element.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "style": (assets / "report.css").read_text("utf-8"),
        "script": "\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
    }
    template = (assets / "report.html").read_text("utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: values[match[1]], template)
