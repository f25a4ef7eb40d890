import click

from ctprep.params import ReadOptions
from ctprep.support import command


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--out", metavar="FILE", help="Write a new file, not standard output.")
@command.labels_option
@command.exclude_option
@command.series_option
@command.jobs_option
def manifest(
    sources: tuple[str, ...],
    out: str | None,
    labels: str | None,
    exclude: str | None,
    series: str | None,
    jobs: int | None,
) -> None:
    """List what crop would read, as a CSV that you can edit and give to crop as its SOURCE."""
    from ctprep.build.inputs import find_inputs
    from ctprep.metadata.manifest import manifest_csv
    from ctprep.metadata.selection import Selection
    from ctprep.support.atomic import write_text
    from ctprep.support.text import counted
    from ctprep.support.workers import Workers

    if out:
        command.refuse_existing(out)
    selection = Selection(labels, exclude, series)
    found = find_inputs(sources or "data", ReadOptions(), Workers(jobs, progress=True))
    if not found.scans:
        raise found.nothing_found()
    selected = selection.apply(found.scans, {})
    text = manifest_csv(selected.scans)
    if out:
        write_text(out, text)
    else:
        click.echo(text, nl=False)
    problems = [f"Cannot be read: {s.id}: {s.problem}" for s in selected.scans if s.problem]
    notes = [f"Passed over: {scan}, for {best}." for scan, best in selected.passed_over.items()]
    notes += [*map(str, found.skipped.values()), *selected.notes]
    command.tell("\n".join([*problems, *notes, f"Listed {counted(len(selected.scans), 'scan')}."]))
    if problems:
        raise SystemExit(1)
