"""The options that describe a workload, for `build` and `check`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cubinet._format.spellings import AxisValue, canonical_value

from ..errors import UsageError, not_among
from ..workload.models import CONVOLUTION, DECODE, INDEXER, PREFILL, ROLES
from ..workload.needs import Workload
from ..workload.serving import Serving
from .options import EXISTING_FILE, comma_separated

_OPTIONS = (
    click.option(
        "--model",
        "models",
        metavar="M",
        multiple=True,
        help="What this model needs: a config.json, its folder, or a hub name. May be repeated.",
    ),
    click.option(
        "--tp", metavar="N", type=click.IntRange(min=1), help="GPUs that share the model's heads."
    ),
    click.option(
        "--dtype", metavar="TYPE", multiple=True, help="bf16 or fp16.  [default: the model's]"
    ),
    click.option(
        "--page-size", metavar="N", multiple=True, help="Tokens a page, or contiguous or any."
    ),
    click.option(
        "--cache-dtype", metavar="TYPE", multiple=True, help="The KV cache's, such as fp8_e4m3."
    ),
    click.option("--drafts", is_flag=True, help="The model also verifies speculative drafts."),
    click.option("--beams", is_flag=True, help="The model also does beam search."),
    click.option(
        "--roles",
        metavar="ROLE",
        multiple=True,
        help=f"Claim just these roles of the model: {', '.join(ROLES)}.  [default: all]",
    ),
    click.option(
        "--trace",
        "traces",
        metavar="FILE",
        multiple=True,
        type=EXISTING_FILE,
        help="What a program asked for under cubinet.record(). May be repeated.",
    ),
)


def workload_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and hands them to the command as one argument, `workload`."""

    @functools.wraps(command)
    def with_workload(
        *,
        models: tuple[str, ...],
        traces: tuple[Path, ...],
        tp: int | None,
        dtype: tuple[str, ...],
        page_size: tuple[str, ...],
        cache_dtype: tuple[str, ...],
        drafts: bool,
        beams: bool,
        roles: tuple[str, ...],
        **others: Any,
    ) -> None:
        if not models and any((tp, dtype, page_size, cache_dtype, drafts, beams, roles)):
            raise UsageError(
                "--tp, --dtype, --page-size, --cache-dtype, --drafts, --beams and --roles "
                "need --model"
            )
        page_sizes = _values(page_size)
        if any(isinstance(size, int) and size < 1 for size in page_sizes):
            raise UsageError("--page-size must be at least 1")
        serving = Serving(
            tp or 1, _values(dtype), page_sizes, _values(cache_dtype), drafts, beams, _roles(roles)
        )
        command(workload=Workload(models, traces, serving), **others)

    for option in reversed(_OPTIONS):
        option(with_workload)
    return with_workload


def _values(texts: tuple[str, ...]) -> tuple[AxisValue, ...]:
    return tuple(map(canonical_value, comma_separated(texts)))


def _roles(texts: tuple[str, ...]) -> tuple[str, ...]:
    roles: list[str] = []
    for word in map(str.lower, comma_separated(texts)):
        if word not in (*ROLES, "all"):
            raise UsageError(f"--roles: {not_among(word, 'a role', (*ROLES, 'all'))}")
        # Only some servers use drafts or beams, so those are always asked for by name.
        roles += (PREFILL, DECODE, CONVOLUTION, INDEXER) if word == "all" else (word,)
    return tuple(roles)
