"""A catalog's variants as a table for people, and as JSON for programs."""

from collections.abc import Iterator

import msgspec

from cubinet._format.manifest import KernelInfo, Manifest, Variant
from cubinet._format.spellings import format_axes, format_value

from ..errors import clipped
from .budgets import cubin_bytes
from .record import Purpose, read_record

JSON_FORMAT = 1
_HEADINGS = ("family", "axes", "arch", "compiler", "size", "registers", "shared", "spills")
_TEXT_COLUMNS = 4


def summary(manifest: Manifest) -> str:
    return (
        f"{counted(len(manifest.variants), 'variant')}, {size_text(cubin_bytes(manifest.variants))}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def table_lines(manifest: Manifest) -> Iterator[str]:
    """One line a variant, never wrapped, with the most that any of its kernels uses."""
    rows = [_HEADINGS, *map(_row, manifest.variants)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(
            cell.ljust(width) if index < _TEXT_COLUMNS else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )


def as_json(manifest: Manifest, digest: str) -> dict[str, object]:
    variants = list(map(variant_json, manifest.variants))
    return {
        "format": JSON_FORMAT,
        "digest": digest,
        "size": cubin_bytes(manifest.variants),
        "built_for": msgspec.to_builtins(read_record(manifest).built_for),
        "variants": variants,
    }


def purposes(manifest: Manifest) -> list[str]:
    """What the catalog was built for, such as "llama.json on sm_90 with tp=8"."""
    return [*map(_purpose_text, read_record(manifest).built_for)]


def settings_text(purpose: Purpose) -> str:
    """Those that are not the default."""
    return " ".join(
        f"{key}={','.join(map(format_value, value if isinstance(value, tuple) else [value]))}"
        for key, value in msgspec.to_builtins(purpose).items()
        if key not in ("model", "trace", "archs")
    )


def _purpose_text(purpose: Purpose) -> str:
    subject = clipped(purpose.model or f"the trace {purpose.trace}")
    settings = settings_text(purpose)
    return f"{subject} on {', '.join(purpose.archs)}" + f" with {settings}" * bool(settings)


def variant_json(variant: Variant) -> dict[str, object]:
    kernels = list(map(_kernel_json, variant.kernels))
    return vars(variant) | {"path": variant.path, "kernels": kernels}


def _kernel_json(kernel: KernelInfo) -> dict[str, object]:
    return {key: value for key, value in vars(kernel).items() if key != "parameters"}


def _row(variant: Variant) -> tuple[str, ...]:
    return (
        variant.family,
        format_axes(variant.axes),
        variant.arch,
        variant.compiler,
        size_text(variant.size),
        str(max(kernel.registers for kernel in variant.kernels)),
        size_text(variant.total_shared_bytes),
        f"{max(kernel.spill_bytes for kernel in variant.kernels)} B",
    )


def size_text(size: int) -> str:
    return f"{size / 1024:,.1f} KiB" if size < 1 << 20 else f"{size / (1 << 20):,.2f} MiB"
