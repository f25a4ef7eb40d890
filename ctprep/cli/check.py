import json
from itertools import groupby
from typing import TYPE_CHECKING

import click

from ctprep.support import command

if TYPE_CHECKING:
    from ctprep.quality.findings import Finding

MOST_SHOWN = 5


@click.command()
@command.store_option
@click.option("--format", "style", type=click.Choice(["table", "json"]), default="table")
@click.option("--write-exclude", metavar="FILE", help="Write a new list for `crop --exclude`.")
def check(store: str, style: str, write_exclude: str | None) -> None:
    """Say what is wrong with the dataset: duplicates, leaks, odd scans and shortcuts."""
    import ctprep
    from ctprep.quality.findings import exclusions
    from ctprep.support.atomic import write_text
    from ctprep.support.tables import path_cell, to_csv
    from ctprep.support.text import counted

    if write_exclude:
        command.refuse_existing(write_exclude)
    opened = ctprep.open(store)
    findings = ctprep.check(opened)
    if style == "json":
        rows = [
            {"kind": f.kind, "scans": f.scans, "detail": f"{f.detail}. {f.advice}"}
            for f in findings
        ]
        click.echo(json.dumps(rows, indent=1))
    else:
        for kind, group in groupby(findings, key=lambda finding: finding.kind):
            click.echo(_described(kind, list(group)))
        click.echo(f"{counted(len(findings), 'finding')} in {counted(len(opened), 'scan')}.")
    if write_exclude:
        # A new list replaces the store's, so it must hold that too.
        excluded = opened.excluded | exclusions(opened, findings)
        listed = ((path_cell(scan_id), reason) for scan_id, reason in excluded.items())
        write_text(write_exclude, to_csv([("scan", "reason"), *listed]))
        command.tell(
            f"Wrote {counted(len(excluded), 'scan')} to {write_exclude}, for `crop --exclude`."
        )
    if findings:
        raise SystemExit(1)


def _described(kind: str, findings: list["Finding"]) -> str:
    from ctprep.support.text import one_line, some_of

    lines = [f"{kind} ({len(findings):,}). {findings[0].advice}"]
    for scans, detail in _rows(findings):
        lines.append("  " + ": ".join(filter(None, [some_of(scans, 4), detail])))
    return "\n".join(map(one_line, lines)) + "\n"


def _rows(findings: list["Finding"]) -> list[tuple[list[str], str]]:
    """A row for each finding or, if there are many, one row for them all."""
    if len(findings) <= MOST_SHOWN:
        return [(finding.scans, finding.detail) for finding in findings]
    first = findings[0]
    if all(len(f.scans) == 1 and f.detail == first.detail for f in findings):
        return [([finding.scans[0] for finding in findings], first.detail)]
    others = f"and {len(findings) - 1:,} more; --format json lists them all"
    return [(first.scans, f"{first.detail} ({others})")]
