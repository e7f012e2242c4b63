"""An operation: its declaration, its planning function, and the way of a call through them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from operator import itemgetter
from typing import Any, TypeVar, cast

from .._loader.catalog import INTERFACES, Catalog, default_catalog
from .declaration import WORKSPACE, Argument
from .definition import Definition
from .lookup import Lookup
from .repetition import Repeat

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Operation] = {}  # by name, for the adapters


def operation(definition: Definition) -> Callable[[Function], Function]:
    """Gives a body to a function that has only a signature and a docstring.

    Its parameters are the definition's arguments, `workspace`, `stream` and `catalog`.
    """

    def decorate(function: Function) -> Function:
        OPERATIONS[definition.name] = defined = Operation(definition, function)
        INTERFACES[definition.name] = definition.interface
        return cast(Function, defined.function)

    return decorate


class Operation:
    def __init__(self, definition: Definition, signature: Callable[..., Any]) -> None:
        self.name = definition.name
        self.arguments: Mapping[str, Argument] = {**definition.arguments, "workspace": WORKSPACE}
        self._definition = definition._replace(
            arguments=self.arguments, varying=(*definition.varying, "workspace_bytes")
        )
        self._values_of = itemgetter(*self.arguments)
        self._lookups: dict[tuple[type, ...], Lookup] = {}
        self.function = self._with_body(signature)

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """For the adapters, which have every argument by name."""
        values = self._values_of(arguments)
        return self._run(values, (*map(type, values),), arguments["catalog"], arguments["stream"])

    def call_repeatably(self, arguments: Mapping[str, Any], changing: Sequence[str]) -> Repeat:
        """Makes a call on PyTorch tensors, among which are its results. Returns a function that
        makes it again, on other tensors for those named in `changing`; see `run_repeatably`."""
        arguments = {**(self.function.__kwdefaults__ or {}), **arguments}
        values, catalog = self._values_of(arguments), arguments["catalog"]
        types = (*map(type, values),)
        lookup = self._lookups.get(types) or self._new_lookup(values, types)
        catalog = default_catalog() if catalog is None else catalog
        return lookup.run_repeatably(values, catalog, changing)

    def forget_plans(self) -> None:
        self._lookups.clear()

    def _run(
        self, values: tuple[Any, ...], types: tuple[type, ...], catalog: Catalog | None, stream: Any
    ) -> Any:
        """The types show which arguments are absent. And 1.0 equals True, but is not a flag."""
        lookup = self._lookups.get(types) or self._new_lookup(values, types)
        return lookup.run(values, default_catalog() if catalog is None else catalog, stream)

    def _new_lookup(self, values: tuple[Any, ...], types: tuple[type, ...]) -> Lookup:
        return self._lookups.setdefault(types, Lookup(self._definition, values))

    def _with_body(self, signature: Callable[..., Any]) -> Callable[..., Any]:
        """Written out as dataclasses do it, because `locals()` would cost a call 2 µs."""
        code = signature.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if odd := {*names} ^ {*self.arguments, "stream", "catalog"}:
            raise TypeError(f"{self.name} and its declaration disagree about {sorted(odd)}")
        parameters = ", ".join([*names[: code.co_argcount], "*", *names[code.co_argcount :]])
        values = ", ".join(self.arguments)
        types = ", ".join(f"type({name})" for name in self.arguments)
        namespace: dict[str, Any] = {"run": self._run}
        source = f"def body({parameters}): return run(({values}), ({types}), catalog, stream)"
        exec(source, namespace)
        body = namespace["body"]
        body.__defaults__, body.__kwdefaults__ = signature.__defaults__, signature.__kwdefaults__
        return cast(Callable[..., Any], update_wrapper(body, signature))
