from typing import Any

import click

from ctprep.support import command


@click.command()
@command.store_option
@click.option("--format", type=click.Choice(["nifti", "nnunet", "npy", "png"]), default="nifti")
@click.option("--out", metavar="DIR", required=True, help="An earlier export there is updated.")
@click.option(
    "--mask",
    "masks",
    metavar="NAME",
    multiple=True,
    show_default="all",
    help="A mask to export. In nnU-Net's labels, the one named last wins where they overlap.",
)
@click.option(
    "--missing-as-empty", is_flag=True, help="For nnunet: a mask that a scan lacks marks nothing."
)
@click.option("--hu-window", metavar="NAME|LOW,HIGH", help="Write 8 bits, such as for `lung`.")
@click.option("--overwrite", is_flag=True, help="Replace edited files, or another export.")
@command.jobs_option
def export(store: str, out: str, **options: Any) -> None:
    """Write the scans and their masks as files, with a table of labels and splits."""
    from ctprep.export import export as export_store

    summary = export_store(store, out, progress=True, **options)
    command.tell(summary)
    if summary.failures:
        raise SystemExit(1)
