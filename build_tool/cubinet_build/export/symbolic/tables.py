"""A function as a table of its results, for all the values that its arguments can take."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import Any

from .expressions import Node, Value, as_declared, evaluate, is_float, step, variables_of
from .operators import Bounds, Operator
from .outcomes import Cases, Outcome, attempt, sort_by_form
from .paths import TooComplex

Row = tuple[Any, ...]

_MOST_POINTS = 1 << 23  # at which arguments are worked out: about ten seconds
_MOST_CALLS = 1 << 18


@dataclass(eq=False)
class Runs:
    """Sorted keys, each the first of a run that has one result, and the number of that result."""

    keys: list[Row]
    results: list[int]

    def find(self, *key: int) -> int:
        return self.results[self._run(key)]

    def bounds(self, *key: Bounds) -> Bounds:
        first, last = map(self._run, zip(*key, strict=True))
        results = self.results[first : last + 1]
        return min(results), max(results)

    def _run(self, key: Row) -> int:
        return max(bisect(self.keys, key) - 1, 0)


@dataclass(eq=False)
class Column:
    """One number of each result."""

    values: list[Any]

    def bounds(self, place: Bounds) -> Bounds:
        values = self.values[place[0] : place[1] + 1]
        return min(values), max(values)


def tabulate(function: Callable[..., Any], arguments: Outcome) -> Cases:
    nodes = [*dict.fromkeys(each for each in arguments.numbers if isinstance(each, Node))]
    rows = _possible_values(nodes) or []
    if not rows or len(rows) > _MOST_CALLS:
        names = ", ".join(each.name for each in as_declared(variables_of(nodes)))
        raise TooComplex(f"it needs too large a table over {names}; narrow their bounds")

    # Runs are longest where the argument with the most values changes first.
    order = sorted(range(len(nodes)), key=lambda place: len({row[place] for row in rows}))
    nodes, rows = [nodes[n] for n in order], sorted(tuple(row[n] for n in order) for row in rows)
    outcomes = []
    for row in rows:
        known: dict[Any, Any] = dict(zip(nodes, row, strict=True))
        given = Outcome(arguments.form, [known.get(each, each) for each in arguments.numbers])
        outcomes.append(attempt(function, *given.filled()))

    forms, places = sort_by_form(outcomes)
    results = [(place, *each.numbers) for place, each in zip(places, outcomes, strict=True)]
    distinct = {result: number for number, result in enumerate(dict.fromkeys(results))}
    starts = [next(run) for _, run in groupby(range(len(rows)), results.__getitem__)]
    runs = Runs([rows[n] for n in starts], [distinct[results[n]] for n in starts])
    found = step("find", Operator(runs.find, runs.bounds, ""), nodes, runs)

    def looked_up(values: list[Any]) -> Value:
        column = Column([int(value) if isinstance(value, int) else value for value in values])
        if len({*values}) == 1:
            return values[0]  # type: ignore[no-any-return]
        return step("item", Operator(column.values.__getitem__, column.bounds, ""), [found], column)

    cases = []
    for place, form in enumerate(forms):
        filler = results[places.index(place)]  # for the results of other forms
        own = [result if result[0] == place else filler for result in distinct]
        cases.append(Outcome(form, [looked_up([*each]) for each in zip(*own, strict=True)][1:]))
    return Cases(looked_up([result[0] for result in distinct]), cases)


def _possible_values(nodes: Sequence[Node]) -> list[Row] | None:
    """All that the nodes can be together, and perhaps more. None if that is too much.

    They follow from any cut through their expressions. This takes the cut with the fewest points,
    which for a size that is rounded lies far from its variables.
    """
    if any(map(is_float, nodes)):
        return None
    cut = best = [*nodes]
    while len(groups := _independent(cut)) == 1 and any(node.operator for node in cut):
        last = max(cut, key=lambda node: (len(node.variables), node.depth))
        inner = (each for each in last.operands if isinstance(each, Node))
        cut = [*dict.fromkeys([*(node for node in cut if node is not last), *inner])]
        best = min(cut, best, key=_points)

    if len(groups) > 1:
        parts = [_possible_values(group) or () for group in groups]
        if 0 < math.prod(map(len, parts)) <= min(_points(best), _MOST_POINTS):
            rows = [sum(each, ()) for each in product(*parts)]
            return _worked_out(nodes, [node for group in groups for node in group], rows)
    if _points(best) > _MOST_POINTS:
        return None
    ranges = (range(node.bounds[0], node.bounds[1] + 1) for node in best)
    return _worked_out(nodes, best, [*product(*ranges)])


def _points(cut: Sequence[Node]) -> float:
    return math.prod(math.inf if is_float(n) else n.bounds[1] - n.bounds[0] + 1 for n in cut)


def _independent(nodes: Sequence[Node]) -> list[list[Node]]:
    """Groups that share no variable."""
    groups: list[list[Node]] = []
    for node in nodes:
        linked = [group for group in groups if variables_of(group) & node.variables]
        groups = [group for group in groups if group not in linked]
        groups.append([*(each for group in linked for each in group), node])
    return groups


def _worked_out(nodes: Sequence[Node], cut: Sequence[Node], points: list[Row]) -> list[Row]:
    rows: set[Row] = set()
    for start in range(0, len(points), 1 << 16):  # in pieces, to spare memory
        columns = zip(*points[start : start + (1 << 16)], strict=True)
        rows.update(zip(*evaluate(nodes, dict(zip(cut, columns, strict=True))), strict=True))
    return sorted(rows)
