"""Writes the results of `compare` into Markdown pages, and draws their chart.

    python -m benchmarks.publish.pages benchmarks/results/performance.json PAGE...

What lies between `<!-- benchmark:NAME -->` and `<!-- /benchmark:NAME -->` is replaced.
docs/benchmarking.md lists the names. The charts need matplotlib, and are saved beside the results.
"""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import click
import msgspec

from ..ops.results import load
from . import conv_tables, delta_tables, latent_tables, tables
from .overview import overview

_MARKER = re.compile(r"<!-- (/?benchmark:\S*) -->")
_SECTIONS = tables.SECTIONS | latent_tables.SECTIONS | delta_tables.SECTIONS | conv_tables.SECTIONS
_SECTIONS["overview"] = overview
# By the name of its section and module: the end of each chart's file name, and what it shows.
_CHARTS = {
    "chart": (".svg", "Each contender's time over the memory floor, case by case"),
    "overview_chart": (".overview.svg", "Each operation's time over its best peer's, case by case"),
}


def fill(page: str, sections: Mapping[str, str]) -> str:
    """The page with each pair of markers around its section. All else stays as it is."""
    parts = _MARKER.split(page)  # text, opening marker, old section, closing marker, text, ...
    if len(parts) == 1:
        raise ValueError("it has no <!-- benchmark:NAME --> marker")
    newline = "\r\n" if "\r\n" in page else "\n"
    for index in range(1, len(parts), 4):
        name = parts[index].removeprefix("benchmark:")
        if name not in sections:
            raise ValueError(f"{parts[index]} opens none of the sections {', '.join(sections)}")
        if parts[index + 2 : index + 3] != [f"/benchmark:{name}"]:
            raise ValueError(f"{parts[index]} is not closed by <!-- /benchmark:{name} -->")
        parts[index + 1] = f"\n\n{sections[name]}\n\n".replace("\n", newline)
    return "".join(f"<!-- {part} -->" if i % 2 else part for i, part in enumerate(parts))


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("results_file", type=_FILE)
@click.argument("pages", type=_FILE, nargs=-1, required=True)
def main(results_file: Path, pages: Sequence[Path]) -> None:
    try:
        results = load(results_file)
    except (msgspec.MsgspecError, ValueError) as error:
        raise click.ClickException(f"{results_file}: {error}") from None
    sections = {name: section(results) for name, section in _SECTIONS.items()}
    files = {name: results_file.with_suffix(suffix) for name, (suffix, _) in _CHARTS.items()}
    filled = {}
    for page in pages:
        images = {
            name: f"![{caption}]({quote(os.path.relpath(files[name], page.parent))})"
            for name, (_, caption) in _CHARTS.items()
        }
        try:
            filled[page] = fill(page.read_bytes().decode(), sections | images)
        except ValueError as error:
            raise click.ClickException(f"{page}: {error}") from None

    for name, file in files.items():
        if any(f"<!-- benchmark:{name} -->" in text for text in filled.values()):
            # Imported only now, since the tables alone need no matplotlib.
            importlib.import_module(f".{name}", __package__).draw(results, file)
    for page, text in filled.items():
        page.write_bytes(text.encode())


if __name__ == "__main__":
    main()
