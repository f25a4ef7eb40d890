import click

from ctprep.support import command


@click.command()
@command.store_option
@click.option("--out", metavar="DIR", default="report")
@command.jobs_option
def report(store: str, out: str, jobs: int | None) -> None:
    """Write a page that shows the findings, the tables and every scan. It needs no network."""
    import ctprep
    from ctprep.quality.report import write_report

    page = write_report(ctprep.open(store), out, jobs=jobs, progress=True)
    command.tell(f"Open {page} in a browser.")
