"""Arguments and options that several commands share."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from ..catalog.update import Policy
from ..catalog.wheel_reading import folder_or_wheel
from ..errors import UsageError

FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _FolderOrWheel(click.Path):
    """A catalog to read. A wheel stays open until the command ends."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        assert ctx
        path = Path(str(super().convert(value, param, ctx)))
        if path.suffix == ".toml" and path.is_file():
            self.fail(f"{path} is a matrix, and a catalog's folder or wheel goes here", param, ctx)
        return ctx.with_resource(folder_or_wheel(path))


class _CatalogFolder(click.Path):
    """A catalog that a command changes or packs."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).suffix == ".whl" and Path(value).is_file():
            merge = shlex.join(["cubinet", "merge", str(value), "-o", "DIR"])
            self.fail(f"a folder goes here, and `{merge}` makes one of this wheel", param, ctx)
        return super().convert(value, param, ctx)


FOLDER_OR_WHEEL = _FolderOrWheel(exists=True)


class _Location(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> Sequence[str]:
        return [rv]  # a folder's name may have spaces, and a URL colons

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not str(value).strip():
            self.fail("it is empty", param, ctx)
        return str(value)


def cache_option(flag: str, parameter: str, variable: str, meaning: str) -> Callable[[Any], Any]:
    return click.option(
        flag,
        parameter,
        metavar="DIR|URL",
        multiple=True,
        type=_Location(),
        envvar=variable,
        show_envvar=True,
        help=f"{meaning} May be repeated.",
    )


caches_option = cache_option(
    "--cache", "caches", "CUBINET_CACHE", "Where compiled variants are kept."
)
catalog_argument = click.argument(
    "catalog", metavar="DIR", type=_CatalogFolder(exists=True, file_okay=False, path_type=Path)
)
readable_argument = click.argument("catalog", metavar="DIR|WHEEL", type=FOLDER_OR_WHEEL)
templates_option = click.option(
    "--templates",
    metavar="DIR",
    multiple=True,
    type=EXISTING_FOLDER,
    help="A family of your own, or a folder of them. May be repeated.",
)
keep_option = click.option(
    "--keep", is_flag=True, help="Keep the other variants that the output folder holds."
)
replace_option = click.option(
    "--replace", is_flag=True, help="Drop the other variants that the output folder holds."
)


def chosen_policy(keep: bool, replace: bool) -> Policy | None:
    if keep and replace:
        raise UsageError("give --keep or --replace, not both")
    return Policy.KEEP if keep else Policy.REPLACE if replace else None


def comma_separated(texts: Iterable[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",")]
