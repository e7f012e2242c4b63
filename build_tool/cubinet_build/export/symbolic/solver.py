"""Whether conditions on bounded variables can all hold.

Sample points show most that can. For the others, the box of the bounds is cut up until interval
arithmetic decides each part. That may give up, so a "no" is proven and a "yes" need not be.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from .expressions import Node, Value, as_declared, bounds_from, is_float, variables_of
from .operators import OPERATORS, Bounds, truth_of

Condition = tuple[Node, bool]
Point = dict[Node, Any]
Polynomial = dict[tuple[Node, ...], int]  # the coefficient of each product of nodes

_SAMPLES = 512
_MOST_STEPS = 1500  # of one search. More would prune more dead branches, and slow every export


def may_hold(new: Condition, earlier: Sequence[Condition]) -> bool:
    """Whether a condition may hold together with the earlier ones, which may."""
    if _sampled([new, *earlier]):
        return True
    related = [each for each in reversed(earlier) if each[0].variables & new[0].variables]
    return _search((new,))[0] and _search((new, *related))[0]


def example(conditions: Sequence[Condition], variables: Iterable[Node]) -> Point | None:
    """Values of the variables at which the conditions hold, if some can be found."""
    variables = as_declared({*variables} | variables_of(node for node, _ in conditions))
    if samples := _sampled(conditions):
        return {each: _samples(each)[samples.bit_length() - 1] for each in variables}
    _, point = _search(tuple(conditions))
    return point and {each: point.get(each, each.bounds[1]) for each in variables}


def _sampled(conditions: Iterable[Condition]) -> int:
    """A bit for each sample point at which they hold."""
    mask = (1 << _SAMPLES) - 1
    for node, truth in conditions:
        mask &= _mask(node) if truth else ~_mask(node)
    return mask


@cache
def _mask(node: Node) -> int:
    return sum(1 << place for place, value in enumerate(_samples(node)) if value)


@cache
def _samples(node: Node) -> list[Any]:
    if node.operator:
        columns = (_samples(x) if isinstance(x, Node) else [x] * _SAMPLES for x in node.operands)
        return [*map(node.operator.compute, *columns)]
    (least, most), chance = node.bounds, random.Random(node.name)
    inner = (least + (most - least + 1) ** chance.random() - 1 for _ in range(_SAMPLES))
    samples = (chance.choice([least, least + 1, most, each, each, each]) for each in inner)
    return [min(max(type(least)(each), least), most) for each in samples]


@cache
def _search(conditions: tuple[Condition, ...]) -> tuple[bool, Point | None]:
    """Whether they may hold, and a point at which they do if it found one."""
    whole, steps = _narrowed(conditions), 0
    pending = [whole] if all(least <= most for least, most in whole.values()) else []
    while pending:
        if steps > _MOST_STEPS:
            return True, None
        box, undecided = _Box(ranges := pending.pop()), []
        for node, wanted in conditions:
            if (truth := truth_of(box.bounds(node))) is None:
                undecided.append(node)
            elif truth != wanted:
                break
        else:
            if not undecided:
                return True, {variable: most for variable, (_, most) in ranges.items()}
            if not (halves := _halves(ranges, undecided[0])):
                return True, None
            pending += halves
        steps += box.steps
    return False, None


def _narrowed(conditions: Sequence[Condition]) -> dict[Node, Bounds]:
    """The ranges of the variables, as far as they are compared with constants."""
    ranges = {each: each.bounds for each in variables_of(node for node, _ in conditions)}
    for node, truth in conditions:
        match node.name, node.operands:
            case "<", (Node(operator=None) as variable, int(end)):
                low, high = (-math.inf, end - 1) if truth else (end, math.inf)
            case "<", (int(end), Node(operator=None) as variable):
                low, high = (end + 1, math.inf) if truth else (-math.inf, end)
            case "==", (Node(operator=None) as variable, int(end)) if truth:
                low = high = end
            case _:
                continue
        least, most = ranges[variable]
        ranges[variable] = max(least, low), min(most, high)
    return ranges


def _halves(ranges: dict[Node, Bounds], node: Node) -> list[dict[Node, Bounds]]:
    """Sizes of 0 and 1 are special everywhere, so they are set apart first."""

    def urgency(variable: Node) -> float:
        least, most = ranges[variable]
        return math.inf if 0 <= least < 2 else (most - least) / max(abs(least), 1)

    wide = [v for v in as_declared(node.variables) if ranges[v][0] < ranges[v][1]]
    if not (integers := [variable for variable in wide if not is_float(variable)]):
        return []
    variable = max(integers, key=urgency)
    least, most = ranges[variable]
    middle = least if 0 <= least < 2 else (least + most) // 2
    if least > 1:  # sizes are spread over orders of magnitude
        middle = min(middle, math.isqrt(least * most))
    return [ranges | {variable: part} for part in ((middle + 1, most), (least, middle))]


class _Box:
    """Bounds within narrower ranges of the variables. Sums and products are multiplied out where
    they are compared, because strides differ from the sums of their axes' spans by constants."""

    def __init__(self, ranges: Mapping[Node, Bounds]) -> None:
        self.steps = 1  # how much work it has done
        self._bounds = dict(ranges)
        self._polynomials: dict[Node, Polynomial] = {}

    def bounds(self, value: Value) -> Bounds:
        if not isinstance(value, Node):
            return value, value
        if value not in self._bounds:
            self._bounds[value] = self._bounds_of_step(value)
        return self._bounds[value]

    def _bounds_of_step(self, node: Node) -> Bounds:
        assert node.operator
        self.steps += 1
        if (chosen := self._chosen(node)) is not None:
            return self.bounds(chosen)
        least, most = bounds_from(node.operator, [*map(self.bounds, node.operands)])
        if least < most and node.name in ("<", "==", "%") and not is_float(node.operands[0]):
            match node.name, node.operands:
                case "<" | "==", (a, b):
                    difference = _sum(self._polynomial(a), self._polynomial(b), -1)
                    return node.operator.bounds(self._bounds_of_sum(difference), (0, 0))
                case "%", (a, int(b)) if not any(n % b for n in self._polynomial(a).values()):
                    return 0, 0
        return least, most

    def _chosen(self, node: Node) -> Value | None:
        if node.name != "where" or not node.operator:
            return None
        condition, then, otherwise = node.operands
        truth = truth_of(self.bounds(condition))
        return None if truth is None else then if truth else otherwise

    def _bounds_of_sum(self, polynomial: Polynomial) -> Bounds:
        total = 0, 0
        for factors, coefficient in polynomial.items():
            term = coefficient, coefficient
            for factor in factors:
                term = OPERATORS["*"].bounds(term, self.bounds(factor))
            total = total[0] + term[0], total[1] + term[1]
        return total

    def _polynomial(self, value: Value) -> Polynomial:
        least, most = self.bounds(value)
        if least == most or not isinstance(value, Node):
            return {(): least}
        if value not in self._polynomials:
            self._polynomials[value] = self._multiplied_out(value)
        return self._polynomials[value]

    def _multiplied_out(self, node: Node) -> Polynomial:
        if (chosen := self._chosen(node)) is not None:
            return self._polynomial(chosen)
        if node.name not in ("+", "-", "*"):
            return {(node,): 1}
        a, b = map(self._polynomial, node.operands)
        return _product(a, b) if node.name == "*" else _sum(a, b, 1 if node.name == "+" else -1)


def _sum(a: Polynomial, b: Polynomial, sign: int) -> Polynomial:
    return {term: n for term in a | b if (n := a.get(term, 0) + sign * b.get(term, 0))}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    product: Polynomial = defaultdict(int)
    for left, m in a.items():
        for right, n in b.items():
            product[tuple(as_declared(left + right))] += m * n
    return product
