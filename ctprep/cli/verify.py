import click

from ctprep.support import command


@click.command()
@command.store_option
@command.jobs_option
def verify(store: str, jobs: int | None) -> None:
    """Check every stored byte against its checksum."""
    from ctprep.store.verify import verify as verify_store
    from ctprep.support.text import counted

    verdict = verify_store(store, jobs=jobs, progress=True)
    for problem in verdict.problems:
        click.echo(problem)
    found = counted(len(verdict.problems), "problem") if verdict.problems else "all intact"
    click.echo(f"Checked {counted(verdict.scans, 'scan')}: {found}.")
    if verdict.problems:
        raise SystemExit(1)
