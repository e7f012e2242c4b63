"""`cubinet merge` and `cubinet pack`: from built catalogs to one that can be installed."""

from pathlib import Path

import click

from cubinet._format.manifest_file import CatalogPath

from ..catalog.listing import summary
from ..catalog.merge import merge_catalogs
from ..catalog.update import Policy
from ..catalog.wheel import DEFAULT_NAME, write_wheel
from .options import (
    FOLDER,
    FOLDER_OR_WHEEL,
    catalog_argument,
    chosen_policy,
    keep_option,
    replace_option,
)


@click.command()
@click.argument("catalogs", metavar="DIR|WHEEL...", nargs=-1, required=True, type=FOLDER_OR_WHEEL)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    required=True,
    type=FOLDER,
    help="The joined catalog's folder, which may be one of those given.",
)
@keep_option
@replace_option
def merge(catalogs: tuple[CatalogPath, ...], output: Path, keep: bool, replace: bool) -> None:
    """Join catalogs that were built apart. Conflicts among them are refused."""
    update = merge_catalogs(catalogs, output, chosen_policy(keep, replace) or Policy.REFUSE)
    dropped = f" ({update.dropped} dropped)" if update.dropped else ""
    click.echo(f"{output}: {summary(update.manifest)}{dropped}")


@click.command()
@catalog_argument
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default="dist",
    type=FOLDER,
    show_default=True,
    help="The folder for the wheel.",
)
@click.option("--name", default=DEFAULT_NAME, show_default=True, help="The distribution's name.")
@click.option("--version", help="Its version.  [default: one that rises with the time]")
def pack(catalog: Path, output: Path, name: str, version: str | None) -> None:
    """Make a wheel of a catalog. Once it is installed, the runtime finds it."""
    notes: list[str] = []
    wheel = write_wheel(catalog, output, name, version, notes)
    for note in notes:
        click.echo(note, err=True)
    click.echo(wheel)
