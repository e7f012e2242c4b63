"""From a described call to all that it can do within its bounds: its cases, as expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from cubinet import ArgumentError, Catalog, Error, workspace_bytes
from cubinet._format.manifest import Variant
from cubinet._format.manifest_file import CatalogPath, ManifestIndex, read_cubin
from cubinet.planning import Launch, Operand, Plan, Planner

from ..errors import BuildError
from .description import FIXED_PARAMETERS, KernelCall, Library, OperationCall, located
from .names import checked_name
from .symbolic.expressions import (
    Node,
    Value,
    as_declared,
    bounds_of,
    in_order,
    is_float,
    text_of,
    value_at,
    variables_of,
)
from .symbolic.outcomes import Failure, attempt, merge, take_apart
from .symbolic.paths import Leaf, TooComplex, explore, leaves
from .symbolic.solver import example

_MOST_PATHS = 2048


@dataclass(frozen=True)
class Function:
    """Its cases hold `Value`s in the place of numbers."""

    name: str
    variables: list[Node]
    operands: dict[str, Operand]
    index: Value  # of the case that applies
    cases: list[Plan | Failure]
    refusals: list[str]  # of each kind, an example within the bounds

    @property
    def launches(self) -> list[Launch]:
        return [case.launch for case in self.cases if isinstance(case, Plan) and case.launch]


@dataclass(frozen=True)
class FrozenLibrary:
    library: Library
    functions: list[Function]
    cubins: dict[str, tuple[Variant, bytes]]  # by digest

    @property
    def launches(self) -> list[Launch]:
        return [launch for function in self.functions for launch in function.launches]

    @property
    def workspace_bytes(self) -> int:
        """The bounds of an expression may be loose, but no operation needs more than the runtime
        promises."""
        needs = (
            min(bounds_of(each.scratch_bytes)[1], max(workspace_bytes(), each.kernel.scratch_bytes))
            for each in self.launches
        )
        return int(max(needs, default=0))


def freeze(library: Library, catalog: CatalogPath) -> FrozenLibrary:
    if not library.calls:
        raise BuildError(f"the library {library.name} has no calls")
    index = ManifestIndex(catalog)
    planner = Planner(Catalog(catalog, index), library.gpu, library.sm_count)
    functions = []
    for name, call in library.calls.items():
        try:
            functions.append(_function(name, call, planner))
        except BuildError as error:
            raise BuildError(f"{library.name}_{name} cannot be exported: {error}") from None
    variants = {each.variant.digest: each.variant for f in functions for each in f.launches}
    cubins = {
        digest: (variant, read_cubin(catalog, variant, index.families[variant.family].interface))
        for digest, variant in variants.items()
    }
    return FrozenLibrary(library, functions, cubins)


def _function(name: str, call: OperationCall | KernelCall, planner: Planner) -> Function:
    tree = explore(partial(attempt, call.plan, planner), _MOST_PATHS)
    index, outcomes = merge(tree)
    values = [index, *(number for outcome in outcomes for number in outcome.numbers)]
    given = take_apart([*call.arguments.values()] if isinstance(call, OperationCall) else [])
    asked = (node for leaf in leaves(tree) for node, _ in leaf.conditions)
    variables = as_declared(variables_of([*values, *given.numbers, *asked]))
    _check_ranges(values)

    refusals: dict[Any, str] = {}
    for leaf in leaves(tree):
        form = leaf.outcome.form
        if isinstance(form, Failure) and form not in refusals:
            if (text := _failure_text(leaf, call, variables)) is None:
                continue
            if form.cause.kind is not ArgumentError:
                raise BuildError(text)
            refusals[form] = text

    cases = [outcome.filled() for outcome in outcomes]
    plans = [case for case in cases if isinstance(case, Plan)]
    if not (launching := [plan for plan in plans if plan.launch]):
        raise BuildError(next(iter(refusals.values()), "it has nothing to compute at any size"))
    operands: dict[str, Operand] = {}
    for plan in *launching, *plans:
        operands |= {key: each for key, each in plan.operands.items() if key not in operands}
    for place, variable in enumerate(variables):
        others = (each.name for each in variables[:place])
        checked_name(variable.name, "a number of this call", [*FIXED_PARAMETERS, *others])
    return Function(name, variables, operands, index, cases, [*refusals.values()])


def _failure_text(
    leaf: Leaf, call: OperationCall | KernelCall, variables: Iterable[Node]
) -> str | None:
    """With an example. None if none is known, and it may be that the leaf cannot be reached."""
    cause, message = leaf.outcome.filled()
    point = example(leaf.conditions, variables)
    if point is None and (cause.kind is ArgumentError or not issubclass(cause.kind, Error)):
        return None
    parts = (
        value_at(each, point) if point and isinstance(each, Node) else each for each in message
    )
    cause.error.args = ("".join(text_of(p) if isinstance(p, Node) else str(p) for p in parts),)
    file = call.describe.__code__.co_filename if isinstance(call, KernelCall) else ""
    text = located(cause.error, file)
    if not point or not leaf.conditions:
        return text
    return f"at {', '.join(f'{each.name}={value}' for each, value in point.items())}: {text}"


def _check_ranges(values: Iterable[Value]) -> None:
    """C's arithmetic is then Python's. An integer that becomes a double must be exact in it."""
    for node in in_order(values):
        limit = 2**53 if node.name == "float" else math.inf if is_float(node) else 2**63 - 1
        if node.operator and not -limit <= node.bounds[0] <= node.bounds[1] <= limit:
            names = ", ".join(each.name for each in as_declared(node.variables))
            raise TooComplex(f"{text_of(node)} may not fit 64 bits; narrow the bounds of {names}")
