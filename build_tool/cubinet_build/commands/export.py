"""`cubinet export`: from described calls to a header and a source file."""

from pathlib import Path

import click

from cubinet._format.manifest_file import CatalogPath

from ..catalog.listing import counted, size_text
from ..export.c_files import c_files
from ..export.description import read_description
from ..export.freezing import freeze
from ..files import write_atomically
from .options import EXISTING_FILE, FOLDER, readable_argument


@click.command()
@readable_argument
@click.argument("description", metavar="FILE.py", type=EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default=".",
    type=FOLDER,
    show_default=True,
    help="The folder for the header and the source.",
)
def export(catalog: CatalogPath, description: Path, output: Path) -> None:
    """Write the calls that FILE.py describes as C, with the catalog's cubins embedded."""
    for frozen in [freeze(library, catalog) for library in read_description(description)]:
        name = frozen.library.name
        for file, text in c_files(frozen).items():
            write_atomically(output / file, text.encode())
        for function in frozen.functions:
            for refusal in function.refusals:
                click.echo(f"Like Python, {name}_{function.name} refuses {refusal}", err=True)
        cubin_bytes = sum(len(cubin) for _, cubin in frozen.cubins.values())
        click.echo(
            f"{output / name}.h and .c: {counted(len(frozen.functions), 'call')}, "
            f"{counted(len(frozen.cubins), 'cubin')} of {size_text(cubin_bytes)}, "
            f"a workspace of {size_text(frozen.workspace_bytes)}"
        )
