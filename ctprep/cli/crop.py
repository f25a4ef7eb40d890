import logging
from typing import Any

import click

from ctprep.params import DEFAULT_SIZE, METHODS, Params
from ctprep.support import command


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@command.store_option
@click.option("--k", type=int, show_default=str(Params.k), help="Size of the filter, in pixels.")
@click.option(
    "--t", type=int, show_default=str(Params.t), help="Threshold between air and tissue, 0 to 255."
)
@click.option(
    "--alpha",
    type=float,
    show_default="0.5; 1 for lungs",
    help="Share of the slices to keep; 1 keeps all.",
)
@click.option(
    "--size", type=int, show_default=str(DEFAULT_SIZE), help="Side of a stored slice, in pixels."
)
@click.option(
    "--method",
    type=click.Choice(METHODS),
    show_default="ssfl; lungs for volumes, masks and points",
    help="How to crop.",
)
@click.option("--no-spatial", is_flag=True, help="Keep each slice whole.")
@click.option(
    "--hu-window",
    type=(float, float),
    show_default="-1150 350",
    metavar="LOW HIGH",
    help="The HU that the stored 0 and 255 stand for.",
)
@click.option("--hu", is_flag=True, help="Store Hounsfield units, as int16.")
@click.option("--spacing", metavar="native|MM|Z,Y,X", help="Store true volumes, never stretched.")
@click.option("--shape", metavar="Z,Y,X", help="Then cut, or pad with air, around the centre.")
@click.option("--crop-to", metavar="MASK", help="Crop to this mask's box and a margin of 10 mm.")
@click.option(
    "--masks",
    metavar="[NAME=]PATH",
    multiple=True,
    help="A file, folder or zip of masks, named as their scans. `none` clears them.",
)
@click.option("--roi", metavar="NAME", multiple=True, help="A mask from RTSTRUCT or SEG files.")
@click.option(
    "--points", metavar="FILE", multiple=True, help="CSV or xlsx: scan, and x, y, z in mm."
)
@command.input_options
@click.option("--anonymous-ids", is_flag=True, help="Store numbers in place of paths.")
@click.option("--id-map", metavar="FILE", show_default="STORE.ids.csv", help="Where the paths go.")
@click.option("--overwrite", is_flag=True, help="Crop every scan again; other SOURCEs leave.")
@command.jobs_option
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def crop(sources: tuple[str, ...], no_spatial: bool, **options: Any) -> None:
    """Crop the scans in each SOURCE into the store.

    A SOURCE is a folder or zip of DICOM, NIfTI, MetaImage, NRRD or image stacks, one such file, or
    a manifest. Without one, an existing store's own sources are read, and `data` for a new store.
    Only new and changed scans are read, so the same command resumes a run that was stopped.
    """
    import ctprep
    from ctprep.support.memory import keep_freed

    keep_freed()
    if options["scheduler"]:
        logging.disable()  # Dask logs tracebacks for failures that the run reports itself
    summary = ctprep.crop(
        sources or None, spatial=False if no_spatial else None, progress=True, **options
    )
    command.tell(summary)
    if summary.failures:
        raise SystemExit(1)
