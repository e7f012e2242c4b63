"""The options that describe a workload, for `build` and `check`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..errors import BuildError, UsageError
from ..workload.deployments import Deployment
from ..workload.engines import ENGINES
from ..workload.models import ROLES
from ..workload.needs import Workload
from ..workload.settings import read_serving
from .options import EXISTING_FILE

_SETTINGS = ("engine", "tp", "dtype", "page_size", "cache_dtype", "drafts", "beams", "roles")
_OPTIONS = (
    click.option(
        "--model",
        "models",
        metavar="M",
        multiple=True,
        help="What this model needs: a config.json, its folder, or a hub name. May be repeated.",
    ),
    click.option(
        "--engine", metavar="NAME", help=f"Follow its conventions: {' or '.join(ENGINES)}."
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
    def with_workload(*, models: tuple[str, ...], traces: tuple[Path, ...], **others: Any) -> None:
        given = {key: others.pop(key) for key in _SETTINGS}
        if not models and (stray := [_option(key) for key, value in given.items() if value]):
            raise UsageError(
                f"{', '.join(stray)}: such options need --model. A [[model]] block has its own"
            )
        settings: dict[str, Any] = {
            key: list(v) if isinstance(v, tuple) else v for key, v in given.items()
        }
        try:
            serving = read_serving(_option, **settings)
        except BuildError as error:
            raise UsageError(str(error)) from None
        deployments = [Deployment(model, serving) for model in models]
        command(workload=Workload(deployments, traces), **others)

    for option in reversed(_OPTIONS):
        option(with_workload)
    return with_workload


def _option(key: str) -> str:
    return f"--{key.replace('_', '-')}"
