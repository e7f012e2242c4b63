"""`cubinet build` and `cubinet rebuild`."""

from pathlib import Path

import click

from ..pipeline.plan import Request, make_plan, rebuild_plan
from ..workload.needs import Workload
from .compiling import Compiling, carry_out, compiling_options
from .options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    FOLDER,
    catalog_argument,
    chosen_policy,
    keep_option,
    replace_option,
    templates_option,
)
from .workload import workload_options

_include_option = click.option(
    "--include",
    metavar="DIR",
    multiple=True,
    type=EXISTING_FOLDER,
    help="A folder of headers, searched before the matrix's. May be repeated.",
)


@click.command()
@click.argument("matrix", required=False, type=EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default="artifacts",
    type=FOLDER,
    show_default=True,
    help="The catalog's folder.",
)
@click.option(
    "--arch",
    multiple=True,
    metavar="ARCH",
    help="A GPU such as h100, sm_90 or native, in place of the matrix's archs. May be repeated.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="AXIS=VALUE",
    help="Build just what matches, and keep the rest of DIR. May be repeated.",
)
@click.option(
    "--add",
    multiple=True,
    metavar="FAMILY:AXIS=VALUE,...",
    help="Add this variant and keep what DIR holds. May be repeated.",
)
@keep_option
@replace_option
@workload_options
@templates_option
@_include_option
@compiling_options
def build(
    matrix: Path | None,
    output: Path,
    arch: tuple[str, ...],
    only: tuple[str, ...],
    add: tuple[str, ...],
    keep: bool,
    replace: bool,
    workload: Workload,
    templates: tuple[Path, ...],
    include: tuple[Path, ...],
    compiling: Compiling,
) -> None:
    """Build a catalog from a matrix, or for a model or a trace.

    MATRIX is ./cubinet.toml by default, or else the built-in one.
    """
    policy = chosen_policy(keep, replace)
    request = Request(output, matrix, arch, only, add, templates, workload, policy, include)
    carry_out(make_plan(request), output, compiling)


@click.command()
@catalog_argument
@click.option("--replace", is_flag=True, help="Drop the variants that can no longer be built.")
@click.option(
    "--budgets",
    metavar="MATRIX",
    type=EXISTING_FILE,
    help="Take this file's [budgets] in place of the catalog's.",
)
@templates_option
@_include_option
@compiling_options
def rebuild(
    catalog: Path,
    replace: bool,
    budgets: Path | None,
    templates: tuple[Path, ...],
    include: tuple[Path, ...],
    compiling: Compiling,
) -> None:
    """Build a catalog's own variants again, with today's templates."""
    plan = rebuild_plan(catalog, templates, include, drop_impossible=replace, budgets_from=budgets)
    carry_out(plan, catalog, compiling)
