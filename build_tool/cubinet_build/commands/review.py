"""`cubinet list`, `diff` and `report`: catalogs for people to read."""

import json
import sys
from pathlib import Path

import click

from cubinet._format.manifest_file import CatalogPath, ManifestIndex

from ..catalog import diff_formats, listing
from ..catalog.diff import REGRESSIONS, compare, regressions
from ..catalog.verification import damaged_cubins
from ..errors import UsageError, itemized, not_among
from ..files import write_atomically
from .options import EXISTING_FILE, FOLDER_OR_WHEEL, comma_separated, readable_argument


@click.command("list")
@readable_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every kernel's figures.")
def list_variants(catalog: CatalogPath, as_json: bool) -> None:
    """List a catalog's variants with their size and resources."""
    index = ManifestIndex(catalog)
    manifest = index.manifest()
    if as_json:
        click.echo(json.dumps(listing.as_json(manifest, index.digest), indent=2))
    else:
        purposes = (f"built for {purpose}" for purpose in listing.purposes(manifest))
        click.echo(
            "\n".join([*listing.table_lines(manifest), *purposes, listing.summary(manifest)])
        )


@click.command()
@click.argument("old", type=FOLDER_OR_WHEEL)
@click.argument("new", type=FOLDER_OR_WHEEL)
@click.option(
    "--format",
    "form",
    type=click.Choice(list(diff_formats.FORMATS), case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--fail-on",
    metavar="KIND,...",
    multiple=True,
    help=f"Exit with 1 on such a regression: {', '.join(REGRESSIONS)}, or any.",
)
@click.option(
    "--size-tolerance",
    metavar="PERCENT",
    type=click.FloatRange(0, 1e6),
    default=0.0,
    help="A cubin may grow by this much without a regression.",
)
def diff(
    old: CatalogPath,
    new: CatalogPath,
    form: str,
    as_json: bool,
    fail_on: tuple[str, ...],
    size_tolerance: float,
) -> None:
    """Show the variants that were added, removed or changed from catalog OLD to NEW."""
    kinds = [kind.lower() for kind in comma_separated(fail_on)]
    for kind in kinds:
        if kind not in (*REGRESSIONS, "any"):
            raise UsageError(f"--fail-on: {not_among(kind, 'a kind', [*REGRESSIONS, 'any'])}")
    difference = compare(old, new)
    found = regressions(difference, REGRESSIONS if "any" in kinds else kinds, size_tolerance)
    click.echo(diff_formats.FORMATS["json" if as_json else form](difference, found))
    if found:
        sys.exit(1)


@click.command()
@readable_argument
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="report.html",
    type=click.Path(dir_okay=False, path_type=Path),
    show_default=True,
    help="The page to write.",
)
@click.option(
    "--bench",
    "bench_files",
    metavar="FILE",
    multiple=True,
    type=EXISTING_FILE,
    help="Chart this output of `cubinet bench --json`. May be repeated.",
)
def report(catalog: CatalogPath, output: Path, bench_files: tuple[Path, ...]) -> None:
    """Write one self-contained HTML page about a catalog."""
    from ..catalog.report.page import render_page  # which imports Jinja

    if output.suffix.lower() not in (".html", ".htm"):  # so that a slip overwrites no input
        raise UsageError(f"-o: the page's name must end in .html, and {output} does not")
    index = ManifestIndex(catalog)
    damage = damaged_cubins(catalog, index.manifest())
    if damage:
        heading = f"warning: {catalog} has {listing.counted(len(damage), 'damaged cubin')}:"
        click.echo(itemized(heading, (reason for _, reason in damage)), err=True)
    page = render_page(index, [variant for variant, _ in damage], bench_files)
    write_atomically(output, page.encode(errors="replace"))
    click.echo(output)
