"""A frozen library as its header and its source."""

import struct
import textwrap
from collections.abc import Iterable
from pathlib import Path

import jinja2

from cubinet._format.spellings import version_text
from cubinet.planning import WORKSPACE_ALIGNMENT

from ..driver import LEAST_DRIVER
from .c_calls import CallWriter
from .c_steps import Tables
from .freezing import FrozenLibrary
from .names import comment_text, string_literal


def c_files(frozen: FrozenLibrary) -> dict[str, str]:
    """The text of each file, by its name."""
    library, tables = frozen.library, Tables()
    kernels = {(each.variant.digest, each.kernel.name): each.kernel for each in frozen.launches}
    calls = [CallWriter(library.name, each, [*kernels], tables) for each in frozen.functions]
    least_driver = max(LEAST_DRIVER, *(each.least_driver for each, _ in frozen.cubins.values()))
    values = {
        "name": library.name,
        "library": library,
        "calls": [(call, [*call.body()]) for call in calls],  # which fills the tables
        "tables": tables.names,
        "cubins": frozen.cubins.values(),
        "kernels": [([*frozen.cubins].index(digest), k) for (digest, _), k in kernels.items()],
        "least_driver": least_driver,
        "workspace_bytes": frozen.workspace_bytes,
        "workspace_alignment": WORKSPACE_ALIGNMENT,
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "string": string_literal,
        "comment": comment_text,
        "version": version_text,
        "items_of_array": _items_of_array,
        "words": _words,
    }
    return {
        f"{library.name}.{kind}": environment.get_template(f"library.{kind}.j2").render(values)
        for kind in "hc"
    }


def _items_of_array(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(items), 100, initial_indent="  ", subsequent_indent="  ")


def _words(cubin: bytes) -> str:
    """In words of 8 bytes, which aligns it, and compiles quickly."""
    words = [f"{word:#x}," for (word,) in struct.iter_unpack("<Q", cubin + bytes(-len(cubin) % 8))]
    return "\n".join("  " + "".join(words[n : n + 5]) for n in range(0, len(words), 5))
