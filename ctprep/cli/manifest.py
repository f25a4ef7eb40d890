from pathlib import Path

import click

from ctprep.cli import common


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--out", metavar="FILE", help="Write a new file, not standard output.")
@common.labels_option
@common.exclude_option
@common.series_option
@common.jobs_option
def manifest(
    sources: tuple[str, ...],
    out: str | None,
    labels: str | None,
    exclude: str | None,
    series: str | None,
    jobs: int | None,
) -> None:
    """List what crop would read, as a CSV that you can edit and give to crop as its SOURCE."""
    from ctprep.parallel import Workers
    from ctprep.sources.discover import discover, nothing_found
    from ctprep.sources.manifest import manifest_csv
    from ctprep.sources.selection import Selection
    from ctprep.summary import counted, passed_over_lines, skipped_lines

    if out:
        common.refuse_existing(out)
    selection = Selection(labels, exclude, series)
    found, caches = discover(sources or "data", workers=Workers(jobs), progress=True)
    if not found.scans:
        raise nothing_found(found)
    selected = selection.apply(found, caches, {})
    text = manifest_csv(selected.scans)
    if out:
        Path(out).write_text(text, encoding="utf-8", errors="backslashreplace")
    else:
        click.echo(text, nl=False)
    problems = [f"Cannot be read: {s.id}: {s.problem}" for s in selected.scans if s.problem]
    notes = passed_over_lines(selected.passed_over) + skipped_lines(found.skipped) + selected.notes
    common.tell("\n".join([*problems, *notes, f"Listed {counted(len(selected.scans), 'scan')}."]))
    if problems:
        raise SystemExit(1)
