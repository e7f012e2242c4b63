"""`cubinet verify`."""

import sys
from pathlib import Path

import click

from cubinet._format.manifest_file import CatalogPath, read_manifest

from ..catalog.listing import counted
from ..catalog.verification import all_problems
from ..catalog.wheel_reading import wheel_problems
from ..spec.matrix import family_folders
from .options import readable_argument, templates_option


@click.command()
@readable_argument
@click.option("--run", is_flag=True, help="Also check what this GPU can run against the reference.")
@click.option("--digest", metavar="SHA256", help="The digest that the manifest must have.")
@templates_option
def verify(
    catalog: CatalogPath, run: bool, digest: str | None, templates: tuple[Path, ...]
) -> None:
    """Check a catalog's digests, its cubins against its manifest, and its budgets."""
    manifest = read_manifest(catalog, digest)
    problems = [*all_problems(catalog, manifest), *wheel_problems(catalog, manifest)]
    for problem in problems:
        click.echo(f"failed   {problem}")
    verdict = counted(len(problems), "problem") if problems else "digests, ELF and budgets are good"
    click.echo(f"{catalog}: {counted(len(manifest.variants), 'variant')}; {verdict}")
    if problems or (run and not _run_on_gpu(catalog, templates)):
        sys.exit(1)


def _run_on_gpu(catalog: CatalogPath, templates: tuple[Path, ...]) -> bool:
    from ..harness.run_checks import run_checks  # which imports NumPy

    counts = dict.fromkeys(("passed", "failed", "not run"), 0)
    for outcome in run_checks(catalog, family_folders(templates)):
        counts[outcome.status] += 1
        click.echo(f"{outcome.status:8} {outcome.variant.name}: {outcome.detail}")
    click.echo(", ".join(f"{count} {status}" for status, count in counts.items()))
    return not counts["failed"]
