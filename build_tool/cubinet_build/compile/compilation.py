"""Compiling one source to a cubin.

The compiler works in a fresh folder, and sees the include folders only as links named `include/0`,
`include/1` and so on. So no path of this machine reaches a cubin, a cache key or nvcc's shell.
"""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from cubinet._format.targets import Target

from ..errors import BuildError
from .compilers import Compiler
from .failures import outside_cause
from .probes import Probes, look_for_probes
from .processes import Processes

_SOURCE, _PTX, _CUBIN, _DEPENDENCIES = "kernel.cu", "kernel.ptx", "kernel.cubin", "kernel.d"
_ROUTINE_LINE = re.compile(
    r"ptxas info +: (\d+ bytes gmem|Compil|Function properties|Used )| +\d+ bytes stack frame|\s*$"
)
# What the host's preprocessor prints for -v: the folders that it searches, and those that it would.
_SEARCH_PATH = re.compile(
    r'^(?:clang -cc1 .*\n|ignoring .* directory ".*"\n(?: .*\n)?)*'
    r'#include "\.\.\." search starts here:\n(?:.*\n)*?End of search list\.\n',
    re.MULTILINE,
)
_SEARCHED_FOLDER = re.compile(
    r'^(?: (?=\S)|ignoring nonexistent directory ")([^"\n]+)', re.MULTILINE
)

Run = Callable[[Sequence[str]], CompletedProcess[str]]


@dataclass(frozen=True)
class Unit:
    """All that compiling one variant takes. It can be sent to another machine."""

    source: str
    target: Target
    include: tuple[Path, ...]  # the whole search path, in order
    flags: tuple[str, ...]
    template: Path  # only to name the source in messages


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    log: str  # with the report of `ptxas -v`
    warnings: str
    headers: tuple[str, ...]  # each one reached: below a link, or else by its absolute path
    probes: Probes
    started_ns: int  # by the clock that dates files
    cacheable: bool = True


def linked_folders(unit: Unit, compiler: Compiler) -> dict[str, Path]:
    """The folders that headers come from, by the names of their links, in search order."""
    return {
        f"{kind}/{index}": folder
        for kind, folders in (("include", unit.include), ("toolkit", compiler.include))
        for index, folder in enumerate(folders)
    }


def options(unit: Unit, compiler: Compiler) -> list[str]:
    """Every option that decides what the compiler makes."""
    search = [f"-I{link}" for link in linked_folders(unit, compiler)]
    if compiler.kind == "nvrtc":
        target = str(unit.target).replace("sm_", "compute_")
        return [f"-arch={target}", "-std=c++20", "-default-device", *search, *unit.flags]
    return [
        f"-arch={unit.target}",
        "-std=c++20",
        "--expt-relaxed-constexpr",  # as NVRTC's -default-device allows
        f"-Xcicc=--orig_src_path_name,{_SOURCE}",  # anonymous namespaces are named after this path
        *search[: len(unit.include)],
        *unit.flags,
    ]


def compile_unit(unit: Unit, compiler: Compiler, processes: Processes) -> Compiled:
    links = linked_folders(unit, compiler)
    with tempfile.TemporaryDirectory(prefix="cubinet-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for link, target in links.items():
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).symlink_to(target)
        (folder / _SOURCE).write_text(unit.source, encoding="utf-8")

        def run(command: Sequence[str]) -> CompletedProcess[str]:
            result = processes.run(command, folder)
            if result.returncode:
                # On stderr, NVRTC only lists headers.
                message = result.stdout + (result.stderr if command[0] != sys.executable else "")
                message = _readable(message or result.stderr, unit, links)
                if "\N{BYTE ORDER MARK}" in message:
                    message += "\nNVRTC cannot read a byte order mark: save the header without one"
                message = message or f"{compiler.kind} ended with {result.returncode}"
                cause = outside_cause(result.returncode, result.stdout + result.stderr)
                raise BuildError("\n".join([message, *cause]))
            return result

        if compiler.kind == "nvrtc":
            log, headers = _with_nvrtc(run, unit, compiler)
            search_path = list(links)
        else:
            log, headers, search_path = _with_nvcc(run, unit, compiler, folder)
        probes = look_for_probes(folder, [_SOURCE, *headers], unit.flags, search_path)
        warnings = [
            f"warning: {asker} computes a name for __has_include, so its variants are not cached"
            for asker in probes.computed_in
        ]
        return Compiled(
            cubin=(folder / _CUBIN).read_bytes(),
            log=log,
            warnings=_readable("\n".join([log, *warnings]), unit, links),
            headers=tuple(dict.fromkeys(headers)),
            probes=probes,
            started_ns=(folder / _SOURCE).stat().st_ctime_ns,
            cacheable=not probes.computed_in,
        )


def _with_nvcc(
    run: Run, unit: Unit, compiler: Compiler, folder: Path
) -> tuple[str, list[str], list[str]]:
    """The log, the headers that were read, and the folders that are searched for headers."""
    outputs = ["-cubin", "-o", _CUBIN, "-MD", "-MF", _DEPENDENCIES, "-Xptxas=-v"]
    outputs.append("-Xcompiler=-Xpreprocessor,-v")
    result = run([str(compiler.program), *options(unit, compiler), *outputs, _SOURCE])
    rule = (folder / _DEPENDENCIES).read_text(encoding="utf-8", errors="surrogateescape")
    # A make rule with one header a line, after the line that names the source.
    names = [line.removesuffix("\\").strip().replace("\\ ", " ") for line in rule.split("\n")[1:]]
    folders = _SEARCHED_FOLDER.findall("".join(_SEARCH_PATH.findall(result.stderr)))
    return (
        result.stdout + result.stderr,
        [_below_link(name, compiler) for name in names if name],
        [os.path.normpath(_below_link(name, compiler)) for name in folders],
    )


def _below_link(header: str, compiler: Compiler) -> str:
    """nvcc names its own headers by their absolute paths, which differ between installations."""
    if not header.startswith("/"):
        return header
    path = Path(header).resolve()
    for index, folder in enumerate(compiler.include):
        if path.is_relative_to(folder):
            return f"toolkit/{index}/{path.relative_to(folder)}"
    return header


def _with_nvrtc(run: Run, unit: Unit, compiler: Compiler) -> tuple[str, list[str]]:
    stages = list(_by_stage(options(unit, compiler)))
    front_end = run(
        [
            *(sys.executable, "-I", "-S", str(Path(__file__).with_name("run_nvrtc.py"))),
            *(str(compiler.library), _SOURCE, _PTX, "--no-cache", "-Xcudafe=--trace_includes"),
            *(option for stage, option in stages if stage == "nvrtc"),
        ]
    )
    back_end = run(
        [
            *(str(compiler.program), f"-arch={unit.target}", "-v", "-o", _CUBIN, _PTX),
            *(option for stage, option in stages if stage == "ptxas"),
        ]
    )
    # Those inside the library itself have no folder, and are covered by its version.
    headers = [line.strip() for line in front_end.stderr.splitlines() if "/" in line]
    return front_end.stdout + back_end.stdout + back_end.stderr, headers


def _by_stage(nvcc_options: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Hands each option to NVRTC or to ptxas, as nvcc would."""
    remaining = iter(nvcc_options)
    for option in remaining:
        name, _, value = option.partition("=")
        if name in ("-Xptxas", "--ptxas-options"):
            yield from (("ptxas", part) for part in (value or next(remaining, "")).split(","))
        elif name in ("-maxrregcount", "--maxrregcount"):
            yield "ptxas", f"{name}={value or next(remaining, '')}"
        else:
            yield "nvrtc", option


def _readable(log: str, unit: Unit, links: dict[str, Path]) -> str:
    """The compiler's message without its routine report, and with the files' real names."""
    lines = _SEARCH_PATH.sub("", log).splitlines()
    text = "\n".join(line for line in lines if not _ROUTINE_LINE.match(line))
    rendered = f"{unit.template}, rendered"
    names = {f"{link}/": f"{folder}/" for link, folder in links.items()} | {_SOURCE: rendered}
    pattern = r"(?<![\w/.-])(" + "|".join(map(re.escape, names)) + ")"
    return re.sub(pattern, lambda match: names[match[1]], text)
