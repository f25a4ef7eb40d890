import click

from ctprep.support import command


@click.command()
@click.argument("folder", metavar="[DIR]", default="data")
@click.option("--scans", type=click.IntRange(1, 100_000), default=48, help="Number of scans.")
@click.option(
    "--slices", type=click.IntRange(1, 2000), default=48, help="Mean number of slices a scan."
)
@click.option("--size", type=click.IntRange(64, 1024), default=512, help="Usual side of a slice.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Same seed, same files.")
@command.jobs_option
def demo(folder: str, scans: int, slices: int, size: int, seed: int, jobs: int | None) -> None:
    """Write a phantom dataset into DIR (default: data), laid out like COV19-CT-DB."""
    from ctprep.phantom import write_dataset
    from ctprep.support.text import counted

    write_dataset(
        folder, scans=scans, slices=slices, size=size, seed=seed, jobs=jobs, progress=True
    )
    command.tell(f"Wrote {counted(scans, 'phantom scan')} to {folder}.")
