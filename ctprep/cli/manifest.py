from typing import Any

import click

from ctprep.support import command


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--out", metavar="FILE", help="Write a new file, not standard output.")
@command.input_options
@command.jobs_option
def manifest(sources: tuple[str, ...], out: str | None, jobs: int | None, **inputs: Any) -> None:
    """List what crop would read, as a CSV that you can edit and give to crop as its SOURCE."""
    from ctprep.build.inputs import find_inputs
    from ctprep.build.summary import passed_over_in, passed_over_lines
    from ctprep.metadata.manifest import manifest_csv
    from ctprep.metadata.options import InputOptions
    from ctprep.support.atomic import write_text
    from ctprep.support.text import counted, one_line
    from ctprep.support.workers import Workers

    if out:
        command.refuse_existing(out)
    found = find_inputs(sources or "data", InputOptions.of(**inputs), Workers(jobs, progress=True))
    scans = found.in_use()
    listed = ((scan, found.metadata[scan.id], found.read_options[scan.id]) for scan in scans)
    text = manifest_csv(listed, found.recipe)
    if out:
        write_text(out, text)
    else:
        click.echo(text, nl=False)
    problems = [f"Cannot be read: {scan.id}: {scan.problem}" for scan in scans if scan.problem]
    notes = [*passed_over_lines(passed_over_in(found)), *map(str, found.skipped.values())]
    lines = [*problems, *notes, *found.notes, f"Listed {counted(len(scans), 'scan')}."]
    command.tell("\n".join(map(one_line, lines)))
    if problems:
        raise SystemExit(1)
