from typing import Any

import click

from ctprep.cli import common
from ctprep.params import METHODS, Params


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@common.store_option
@click.option("--k", default=Params.k, help="Size of the filter, in pixels.")
@click.option("--t", default=Params.t, help="Threshold between air and tissue, 0 to 255.")
@click.option("--alpha", default=Params.alpha, help="Share of the slices to keep; 1 keeps all.")
@click.option("--size", default=Params.size, help="Side of a stored slice, in pixels.")
@click.option("--method", type=click.Choice(METHODS), default=Params.method, help="How to crop.")
@click.option("--no-spatial", is_flag=True, help="Keep each slice whole.")
@common.hu_offset_option
@common.skip_bad_slices_option
@click.option("--overwrite", is_flag=True, help="Empty the store first.")
@common.jobs_option
def crop(sources: tuple[str, ...], no_spatial: bool, **options: Any) -> None:
    """Crop the scans in each SOURCE (default: data) into the store.

    Only new and changed scans are read, so the same command resumes a run that was stopped.
    """
    from ctprep import job

    summary = job.crop(sources or "data", spatial=not no_spatial, progress=True, **options)
    common.tell(summary)
    if summary.failures:
        raise SystemExit(1)
