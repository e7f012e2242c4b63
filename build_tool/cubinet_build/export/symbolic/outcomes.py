"""What a function returns or raises, apart into its numbers and its form, which is all the rest.

Outcomes of one form merge into one case, whose numbers are expressions that choose among theirs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cubinet.planning import Symbolic

from .expressions import Node, Value, apply, is_float
from .paths import Leaf, TooComplex, Tree, leaves

_mentioned: dict[int, Node] = {}


class Expression(Symbolic):
    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(frozen=True)
class Cause:
    kind: type[Exception]
    error: Exception = field(compare=False)  # one of those that were raised, for its traceback


class Failure(NamedTuple):
    cause: Cause
    message: tuple[Any, ...]  # text and numbers in turn


class Outcome(NamedTuple):
    form: Any  # with `int` or `float` in the place of each number
    numbers: Sequence[Value]

    def filled(self, convert: Callable[[Value], Any] = lambda value: value) -> Any:
        return _filled(self.form, map(convert, self.numbers))


class Cases(NamedTuple):
    place: Value  # of the outcome that applies
    outcomes: list[Outcome]


def mention(node: Node) -> str:
    """Stands for the node in an error's message, from which `attempt` takes it again."""
    _mentioned[node.serial] = node
    return f"\0{node.serial}\0"


def attempt(function: Callable[..., Any], *arguments: Any) -> Outcome:
    try:
        return take_apart(function(*arguments))
    except TooComplex:
        raise
    except Exception as error:
        parts: list[Any] = re.split(r"\0([0-9]+)\0", str(error))
        parts[1::2] = [Expression(_mentioned[int(serial)]) for serial in parts[1::2]]
        return take_apart(Failure(Cause(type(error), error), tuple(parts)))


def take_apart(whole: Any) -> Outcome:
    numbers: list[Value] = []

    def form_of(part: Any) -> Any:
        if not isinstance(part, Expression | int | float):
            return _mapped(form_of, part)
        numbers.append(part.node if isinstance(part, Expression) else part)
        return float if is_float(numbers[-1]) else int

    return Outcome(form_of(whole), numbers)


def _filled(form: Any, numbers: Iterator[Any]) -> Any:
    if form is int or form is float:
        return next(numbers)
    return _mapped(lambda part: _filled(part, numbers), form)


def _mapped(function: Callable[[Any], Any], whole: Any) -> Any:
    if isinstance(whole, tuple):
        return tuple.__new__(type(whole), [*map(function, whole)])
    if isinstance(whole, dict):
        return {key: function(part) for key, part in whole.items()}
    return [*map(function, whole)] if isinstance(whole, list) else whole


def sort_by_form(outcomes: Iterable[Outcome]) -> tuple[list[Any], list[int]]:
    """The distinct forms, and the place among them of each outcome's."""
    forms: list[Any] = []
    keys: list[Any] = []
    places = []
    for form, _ in outcomes:
        if (key := _with_order(form)) not in keys:
            forms.append(form)
            keys.append(key)
        places.append(keys.index(key))
    return forms, places


def _with_order(form: Any) -> Any:
    """Dicts are equal in any order, but their numbers are listed in their own."""
    return _mapped(_with_order, [*form.items()] if isinstance(form, dict) else form)


def merge(tree: Tree) -> Cases:
    """Of a tree whose leaves hold outcomes."""
    ends = [*leaves(tree)]
    forms, places = sort_by_form(leaf.outcome for leaf in ends)
    by_leaf = dict(zip(ends, places, strict=True))
    (index,) = _chosen(tree, {leaf: [place] for leaf, place in by_leaf.items()}) or ()
    outcomes = []
    for place, form in enumerate(forms):
        numbers = {leaf: leaf.outcome.numbers for leaf in ends if by_leaf[leaf] == place}
        outcomes.append(Outcome(form, _chosen(tree, numbers) or ()))
    return Cases(index, outcomes)


def _chosen(tree: Tree, numbers: dict[Leaf, Sequence[Value]]) -> Sequence[Value] | None:
    """The numbers of whichever of these leaves is reached. None if the tree has none of them."""
    if isinstance(tree, Leaf):
        return numbers.get(tree)
    then, otherwise = _chosen(tree.then, numbers), _chosen(tree.otherwise, numbers)
    if then is None or otherwise is None:
        return otherwise if then is None else then
    return [apply("where", tree.condition, a, b) for a, b in zip(then, otherwise, strict=True)]
