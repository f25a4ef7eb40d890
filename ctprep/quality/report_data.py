"""What the report's page knows of every scan before it loads any picture."""

import os
import shlex
from typing import Any

from ctprep.methods.flags import MOST_LUNG_CUT
from ctprep.quality.findings import advice_for, check, exclusions
from ctprep.store.layout import digest
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.tables import FORMULA_START, NUMBER, path_cell

DEFAULT_STORE = "data.zarr"
# Scans that are missing from the dataset come before all that `check` finds.
MISSING = {
    "failed": "These could not be read. Mend the files and crop again, or exclude them.",
    "damaged": "The store's copy is damaged. `ctprep verify` names the folders to delete; then "
    "crop again.",
}
EXCLUDED = {"excluded": "These are left out of the statistics and of training."}
NOT_SEARCHED_FOR_CUTS = ("no-lung", "solid-lung", "non-axial", "inverted", "masked")
STAMP_LENGTH = 6


def page_data(store: Store, scans: list[Scan], damaged: dict[str, str]) -> dict[str, Any]:
    """`scans` are those with pictures. Failed and excluded scans that have none follow them."""
    findings, failed, excluded = check(store), store.failed, store.excluded
    rows = {scan.id: _row(scan) for scan in scans}
    rows |= {scan_id: [scan_id] for scan_id in failed | excluded if scan_id not in rows}
    number = {scan_id: position for position, scan_id in enumerate(rows)}

    def listed(kind: str, causes: dict[str, str]) -> list[list[Any]]:
        return [[kind, [number[scan_id]], cause] for scan_id, cause in causes.items()]

    if store.anonymous:  # the message names the store's folder
        damaged = dict.fromkeys(damaged, "its stored files cannot be read")
    return {
        "scans": list(rows.values()),
        "advice": MISSING | advice_for(store) | EXCLUDED,
        "findings": [
            *listed("failed", {i: cause for i, cause in failed.items() if i not in excluded}),
            *listed("damaged", damaged),
            *([f.kind, [number[i] for i in f.scans], f.detail] for f in findings),
            *listed("excluded", excluded),
        ],
        "suggested": [[number[i], why] for i, why in exclusions(store, findings).items()],
        "leastInBox": round(100 * (1 - MOST_LUNG_CUT)),
        "key": digest(_location(store)),  # under which the browser keeps this store's marks
        "store": _store_argument(store),
        "csv": {
            "formula": FORMULA_START.pattern,
            "number": NUMBER.pattern,
            "cells": [[i, path_cell(i)] for i in rows if path_cell(i) != i],
        },
    }


def store_name(store: Store) -> str:
    name = os.path.basename(store.path)
    return "An anonymous store" if store.anonymous and name != DEFAULT_STORE else name


def _location(store: Store) -> str:
    return store.path if "://" in store.path else os.path.abspath(store.path)


def _store_argument(store: Store) -> str | None:
    """For the command on the page. An anonymous store's path may hold a name."""
    return None if store.anonymous else shlex.quote(_location(store))


def _row(scan: Scan) -> list[Any]:
    """The last three figures are percentages. The stamps tell the scan from a later namesake."""
    entry = scan.entry
    removed, in_window = entry.shares_removed / entry.slices, entry.area_share
    figures = [entry.slices, entry.kept, round(100 * removed), round(100 * in_window)]
    stamps = [entry.fingerprint[:STAMP_LENGTH], entry.content[:STAMP_LENGTH]]
    return [scan.id, scan.label, scan.split, *figures, _lung_in_box(scan), stamps]


def _lung_in_box(scan: Scan) -> float | None:
    """100 if no cut was flagged, and None if none was looked for."""
    if cut := scan.entry.lung_cut:
        return round(100 * (1 - cut), 0 if cut > MOST_LUNG_CUT else 1)
    is_searched = not scan.params.crop_to and scan.flags.keys().isdisjoint(NOT_SEARCHED_FOR_CUTS)
    return 100 if is_searched else None
