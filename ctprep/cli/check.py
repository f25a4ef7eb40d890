import json
from itertools import groupby
from typing import TYPE_CHECKING

import click

from ctprep.support import command

if TYPE_CHECKING:
    from ctprep.quality.findings import Finding

MOST_SHOWN = 10


@click.command()
@command.store_option
@click.option("--format", "style", type=click.Choice(["table", "json"]), default="table")
@click.option("--write-exclude", metavar="FILE", help="Write a new list for `crop --exclude`.")
def check(store: str, style: str, write_exclude: str | None) -> None:
    """Say what is wrong with the dataset: duplicates, leaks, odd scans and shortcuts."""
    import ctprep
    from ctprep.quality.findings import exclusions
    from ctprep.support.atomic import write_text
    from ctprep.support.tables import to_csv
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
        write_text(write_exclude, to_csv([("scan", "reason"), *excluded.items()]))
        command.tell(
            f"Wrote {counted(len(excluded), 'scan')} to {write_exclude}, for `crop --exclude`."
        )
    if findings:
        raise SystemExit(1)


def _described(kind: str, findings: list["Finding"]) -> str:
    from ctprep.support.text import one_line, some_of

    lines = [f"{kind} ({len(findings):,}). {findings[0].advice}"]
    for finding in findings[:MOST_SHOWN]:
        lines.append("  " + ": ".join(filter(None, [some_of(finding.scans, 4), finding.detail])))
    if len(findings) > MOST_SHOWN:
        lines.append(f"  and {len(findings) - MOST_SHOWN:,} more; --format json lists them all")
    return "\n".join(map(one_line, lines)) + "\n"
