"""Which catalog a layer runs on, and how its kernels are called."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn, Self

import torch

from .. import _ops
from .. import torch as custom_operators
from .._errors import ArgumentError
from .._loader.catalog import Catalog, catalog_by_key

# What `register` was last given. It serves the models that `enable` has not seen.
catalog: Catalog | None = None


@dataclass(frozen=True)
class Route:
    """What `enable` leaves on a model and its attention layers, as `_cubinet_route`."""

    catalog: Catalog | None
    former_attention: str

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a copy of the model shares the loaded kernels

    def __reduce__(self) -> NoReturn:
        """The layers would be loaded with transformers' own code, and run that unnoticed."""
        raise ArgumentError(
            "an enabled model cannot be pickled: use save_pretrained, or call "
            "cubinet.transformers.disable on it first"
        )


def route_of(module: Any) -> Route | None:
    route: Route | None = module.__dict__.get("_cubinet_route")  # getattr is slow to fail
    return route


def catalog_of(module: Any) -> Catalog | None:
    route = route_of(module)
    return catalog if route is None else route.catalog


def taking_a_key(launch: Callable[..., Any]) -> Callable[..., Any]:
    """`launch` takes a catalog last, and the result takes that catalog's key."""

    def with_key(*arguments: Any) -> Any:
        *others, key = arguments
        return launch(*others, None if key is None else catalog_by_key(key))

    return with_key


def operations() -> ModuleType:
    """The plain functions cost the host less, but only the custom operators can be compiled."""
    return custom_operators if torch.compiler.is_compiling() else _ops
