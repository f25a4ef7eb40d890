import click

from ctprep.support import command


@click.command()
@command.store_option
@click.option("--out", metavar="DIR", default="report")
@click.option("--all-slices", is_flag=True, help="Show every kept slice, and not 24 of each scan.")
@command.jobs_option
def report(store: str, out: str, all_slices: bool, jobs: int | None) -> None:
    """Write a page on which to review the scans and choose exclusions. It needs no network."""
    import ctprep
    from ctprep.quality.report import write_report

    page = write_report(ctprep.open(store), out, all_slices=all_slices, jobs=jobs, progress=True)
    command.tell(f"Open {page} in a browser.")
