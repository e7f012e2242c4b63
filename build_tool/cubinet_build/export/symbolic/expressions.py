"""Expressions of bounded variables. Equal ones are the same object, and so are worked out once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

from .operators import OPERATORS, Bounds, Operator, truth_of

Value: TypeAlias = "Node | int | float"

_serial_numbers = itertools.count()
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "<<": 0}  # right operands that change nothing


@dataclass(eq=False)
class Node:
    """A variable, which has no operator, or a step from other values. Its bounds give its type."""

    name: str  # the variable's, or the operator's
    bounds: Bounds
    operator: Operator | None = None
    operands: tuple[Value, ...] = ()
    table: Any = None  # what its operator looks up, if anything
    serial: int = field(default_factory=lambda: next(_serial_numbers))

    def __post_init__(self) -> None:
        inner = [each for each in self.operands if isinstance(each, Node)]
        self.depth: int = 1 + max((each.depth for each in inner), default=0)
        self.variables: frozenset[Node] = variables_of(inner) if inner else frozenset([self])


def bounds_of(value: Value) -> Bounds:
    return value.bounds if isinstance(value, Node) else (value, value)


def is_float(value: Value) -> bool:
    return isinstance(bounds_of(value)[0], float)


def variables_of(values: Iterable[Value]) -> frozenset[Node]:
    return frozenset().union(*(each.variables for each in values if isinstance(each, Node)))


def as_declared(variables: Iterable[Node]) -> list[Node]:
    return sorted(variables, key=lambda variable: variable.serial)


def apply(name: str, *operands: Value) -> Value:
    """The operator of that name on the operands, simplified."""
    simpler = _simplified(name, *operands)
    return step(name, OPERATORS[name], operands) if simpler is None else simpler


def step(name: str, operator: Operator, operands: Sequence[Value], table: Any = None) -> Value:
    plain = (int(each) if isinstance(each, int) else each for each in operands)  # no bool or enum
    return _step(name, operator, table, tuple(map(is_float, operands)), *plain)


@cache
def _step(name: str, operator: Operator, table: Any, _types: object, *operands: Value) -> Value:
    least, most = bounds_from(operator, [*map(bounds_of, operands)])
    return least if least == most else Node(name, (least, most), operator, operands, table)


def bounds_from(operator: Operator, operands: Sequence[Bounds]) -> Bounds:
    if all(least == most for least, most in operands):
        value = operator.compute(*(least for least, _ in operands))
        return value, value
    return operator.bounds(*operands)


def _simplified(name: str, *operands: Value) -> Value | None:
    match name, operands:
        case _, (a, int(b)) if _NEUTRAL.get(name) == b:
            return a
        case "+" | "*", (int() | float() as a, Node() as b):
            return apply(name, b, a)
        case "//", (Node(name="*", operands=(a, b)), divisor) if divisor in (a, b):
            return b if divisor == a else a
        case "-" | "<" | "==", (Node() as a, b) if a is b and not (name == "-" and is_float(a)):
            return int(name == "==")
        case "not", (Node(name="not", operands=(a,)),):
            return a
        case "where", (condition, a, b):
            return _simplified_choice(condition, a, b)
    return None


def _simplified_choice(condition: Value, a: Value, b: Value) -> Value | None:
    if (truth := truth_of(bounds_of(condition))) is not None or a == b:
        return b if truth is False else a
    match condition:
        case Node(name="not", operands=(opposite,)):
            return apply("where", opposite, b, a)
        case Node(name="<", operands=compared) if compared in ((a, b), (b, a)):
            return apply("min" if compared == (a, b) else "max", a, b)
    return None


def in_order(values: Iterable[Value], known: Iterable[Node] = ()) -> list[Node]:
    """The nodes that it takes to get from the known ones to the values, each after its operands."""
    seen, ordered = set(known), []
    pending = [(value, False) for value in reversed([*values])]
    while pending:
        node, has_operands = pending.pop()
        if not isinstance(node, Node):
            continue
        if has_operands:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((each, False) for each in reversed(node.operands))]
    return ordered


def evaluate(values: Sequence[Value], columns: dict[Node, Sequence[Any]]) -> list[Iterable[Any]]:
    """Each value at all the points that `columns` has, which gains the steps on the way."""

    def column(value: Value) -> Iterable[Any]:
        return columns[value] if isinstance(value, Node) else itertools.repeat(value)

    for node in in_order(values, columns):
        assert node.operator
        columns[node] = [*map(node.operator.compute, *map(column, node.operands))]
    return [*map(column, values)]


def value_at(value: Value, point: dict[Node, Any]) -> Any:
    (column,) = evaluate([value], {variable: [number] for variable, number in point.items()})
    return next(iter(column))


def text_of(value: Value, depth: int = 6) -> str:
    """For people. What lies deeper than `depth` is left out."""
    if not isinstance(value, Node):
        return repr(value)
    if not value.operator:
        return value.name
    texts = [text_of(each, depth - 1) if depth else "..." for each in value.operands]
    if value.name.isidentifier():
        return f"{value.name}({', '.join(texts)})"
    for place, each in enumerate(value.operands):
        if isinstance(each, Node) and each.operator and not each.name.isidentifier():
            is_product = each.name == "*" and value.name in ("*", "+", "-")
            texts[place] = texts[place] if is_product else f"({texts[place]})"
    return f" {value.name} ".join(texts)
