"""`cubinet check`."""

import re
import sys
from pathlib import Path

import click

from cubinet._format.manifest_file import CatalogPath

from ..driver import LEAST_DRIVER
from ..errors import UsageError
from ..pipeline.mending import mending_command
from ..pipeline.proof import Question, prove
from ..workload import coverage_formats
from ..workload.needs import Workload
from .options import EXISTING_FILE, FOLDER_OR_WHEEL, templates_option
from .workload import workload_options

# The first driver branch of each CUDA release.
_CUDA_OF_BRANCH = {
    525: 12_000,
    530: 12_010,
    535: 12_020,
    545: 12_030,
    550: 12_040,
    555: 12_050,
    560: 12_060,
    570: 12_080,
    575: 12_090,
    580: 13_000,
}


@click.command()
@click.argument("catalog", metavar="[DIR|WHEEL]", default="artifacts", type=FOLDER_OR_WHEEL)
@click.argument("matrix", required=False, type=EXISTING_FILE)
@workload_options
@click.option(
    "--arch",
    multiple=True,
    metavar="ARCH",
    help="The GPU to serve on. May be repeated.  [default: those of the matrix or the trace]",
)
@click.option(
    "--driver",
    metavar="V",
    help="Its driver, as 550.54.15 or CUDA's 12.4.  [default: the trace's, or a new one]",
)
@templates_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def check(
    catalog: CatalogPath,
    matrix: Path | None,
    workload: Workload,
    arch: tuple[str, ...],
    driver: str | None,
    templates: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Prove that a catalog covers a matrix, a model or a trace. It needs no GPU and no compiler.

    The catalog is ./artifacts by default. Without --model or --trace, MATRIX is ./cubinet.toml.
    """
    version = None if driver is None else _driver_version(driver)
    question, notes = Question(catalog, matrix, workload, arch, version, templates), list[str]()
    proof = prove(question, notes)
    for note in dict.fromkeys(notes):
        click.echo(note, err=True)
    form = coverage_formats.as_json if as_json else coverage_formats.as_text
    click.echo(form(str(catalog), proof.coverage, mending_command(question, proof)))
    if not proof.coverage.passed:
        sys.exit(1)


def _driver_version(text: str) -> int:
    """As cuDriverGetVersion counts. nvidia-smi shows both a driver's number and its CUDA's."""
    match = re.fullmatch(
        r"(?:r|cuda *)?([0-9]{2,5})(?:\.([0-9]{1,3}))?(\.[0-9]+)?", text.strip().lower()
    )
    if not match:
        raise UsageError(f"--driver: {text!r} is not a version such as 550.54.15 or 12.4")
    first = int(match[1])
    if first < 100:
        version = first * 1000 + int(match[2] or 0) * 10
    elif first < 1000:
        version = max((v for branch, v in _CUDA_OF_BRANCH.items() if branch <= first), default=0)
    else:
        version = first
    if version < LEAST_DRIVER:
        raise UsageError(f"--driver: {text} is too old; cubinet needs 525 (CUDA 12.0) or newer")
    return version
