"""The operators of expressions: the value of each, its bounds, and how C spells it.

Each has a value for all operands, so that an expression may be worked out even where its branch is
not taken. Where Python would raise, `symbols` has made a branch before.
"""

import math
import operator
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

Bounds = tuple[Any, Any]  # the least and the greatest value

_WIDEST_SHIFT = 128  # of bounds. What shifts so far does not fit 64 bits, and is refused later.


class Operator(NamedTuple):
    compute: Callable[..., Any]
    bounds: Callable[..., Bounds]  # from those of the operands
    spelling: str  # the functions are those of library.c.j2


def _monotonic(compute: Callable[..., Any], spelling: str) -> Operator:
    """One that only rises or only falls with each operand, and so has its extremes in corners."""

    def bounds(*operands: Bounds) -> Bounds:
        corners = [compute(*corner) for corner in product(*operands)]
        return min(corners), max(corners)

    return Operator(compute, bounds, spelling)


def _division(divide: Callable[[Any, Any], Any], spelling: str) -> Operator:
    def compute(a: Any, b: Any) -> Any:
        return divide(a, b) if b else divide(0, 1)

    def bounds(a: Bounds, b: Bounds) -> Bounds:
        if isinstance(b[0], float) and b[0] <= 0 <= b[1]:
            return -math.inf, math.inf
        divisors = [*b, *(near for near in (-1, 0, 1) if b[0] < near < b[1])]
        corners = [compute(*corner) for corner in product(a, divisors)]
        return min(corners), max(corners)

    return Operator(compute, bounds, spelling)


def _modulo_bounds(a: Bounds, b: Bounds) -> Bounds:
    if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    return min(b[0] + 1, 0), max(b[1] - 1, 0)


def _or_bounds(a: Bounds, b: Bounds) -> Bounds:
    power = 1 << max(end.bit_length() for end in (*a, *b))
    return (max(a[0], b[0]) if min(a[0], b[0]) >= 0 else -power), power - 1


def _and_bounds(a: Bounds, b: Bounds) -> Bounds:
    masks = [most for least, most in (a, b) if least >= 0]
    if a == b == (1, 1) or not masks:
        return _or_bounds(a, b)
    return 0, min(masks)


def _equal_bounds(a: Bounds, b: Bounds) -> Bounds:
    return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])


def _bit_length_bounds(a: Bounds) -> Bounds:
    least, most = sorted(end.bit_length() for end in a)
    return 0 if a[0] <= 0 <= a[1] else least, most


def _where_bounds(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    if (truth := truth_of(condition)) is not None:
        return a if truth else b
    return min(a[0], b[0]), max(a[1], b[1])


def truth_of(bounds: Bounds) -> bool | None:
    """None if it may be either."""
    if bounds[0] > 0 or bounds[1] < 0:
        return True
    return False if bounds[0] == bounds[1] else None


def _shift(a: int, bits: int) -> int:
    return a << min(max(bits, 0), _WIDEST_SHIFT)


OPERATORS = {
    "+": _monotonic(operator.add, "{0} + {1}"),
    "-": _monotonic(operator.sub, "{0} - {1}"),
    "*": _monotonic(operator.mul, "{0} * {1}"),
    "/": _division(operator.truediv, "ratio({0}, {1})"),
    "//": _division(operator.floordiv, "quotient({0}, {1})"),
    "%": Operator(lambda a, b: a % b if b else 0, _modulo_bounds, "modulo({0}, {1})"),
    "<<": _monotonic(_shift, "shifted({0}, {1})"),
    "&": Operator(operator.and_, _and_bounds, "{0} & {1}"),
    "|": Operator(operator.or_, _or_bounds, "{0} | {1}"),
    "<": _monotonic(lambda a, b: int(a < b), "{0} < {1}"),
    "==": Operator(lambda a, b: int(a == b), _equal_bounds, "{0} == {1}"),
    "not": _monotonic(lambda a: 1 - a, "!{0}"),  # of 0 or 1
    "min": _monotonic(min, "{0} < {1} ? {0} : {1}"),
    "max": _monotonic(max, "{0} < {1} ? {1} : {0}"),
    "where": Operator(lambda c, a, b: a if c else b, _where_bounds, "{0} != 0 ? {1} : {2}"),
    "bit_length": Operator(int.bit_length, _bit_length_bounds, "bits({0})"),
    "float": _monotonic(float, "(double){0}"),
    "floor": _monotonic(math.floor, "floored({0})"),
    "trunc": _monotonic(math.trunc, "(int64_t){0}"),
    "round": _monotonic(round, "rounded({0})"),
}
