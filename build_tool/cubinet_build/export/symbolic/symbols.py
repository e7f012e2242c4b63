"""Numbers that have only bounds. Arithmetic on them makes expressions, and `if` makes paths."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any

from cubinet.planning import where

from .expressions import Node, Value, apply, bounds_of, is_float, text_of
from .outcomes import Cases, Expression, Failure, attempt, mention, merge, take_apart
from .paths import TooComplex, decide, explore, is_exploring, leaves
from .tables import tabulate

_MOST_PATHS = 512  # through an untraced function. One with more becomes a table.
_MOST_RATIO = 2.0**32
_OF_INTEGERS = "//", "%", "<<", "&", "|"

_calls: dict[Any, Cases] = {}  # every path of a caller makes them again


def _binary(name: str) -> tuple[Any, Any]:
    """An operator and its reflection."""
    return (lambda a, b: _operate(name, a, b)), (lambda b, a: _operate(name, a, b))


def _negated(compare: Callable[[Any, Any], Any]) -> Any:
    def negated(a: Any, b: Any) -> Any:
        result = compare(a, b)
        return result if result is NotImplemented else symbol(apply("not", value_of(result)))

    return negated


class Symbol(Expression):
    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __floordiv__, __rfloordiv__ = _binary("//")
    __mod__, __rmod__ = _binary("%")
    __lshift__, __rlshift__ = _binary("<<")
    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __lt__, __gt__ = _binary("<")
    __eq__, _ = _binary("==")
    __ge__, __le__, __ne__ = map(_negated, (__lt__, __gt__, __eq__))

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << bits)

    def __rrshift__(self, number: Any) -> Any:
        return number // (1 << self)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return where(self < 0, -self, self)

    def __pow__(self, exponent: Any) -> Any:
        return self.fix() ** exponent  # C's pow need not round as Python's does

    def __rpow__(self, base: Any) -> Any:
        return base ** self.fix()

    def __floor__(self) -> Any:
        return self._whole("floor")

    def __ceil__(self) -> Any:
        return -(-self).__floor__()

    def __trunc__(self) -> Any:
        return self._whole("trunc")

    def __round__(self) -> Any:
        return self._whole("round")

    def __bool__(self) -> bool:
        return decide(self.node)

    def __index__(self) -> int:
        return int(self._whole("trunc").fix())

    def __repr__(self) -> str:
        return mention(self.node) if is_exploring() else text_of(self.node)

    def bit_length(self) -> Any:
        return symbol(apply("bit_length", self.node))

    def extremes(self) -> tuple[Any, Any]:
        return self.node.bounds

    def fix(self) -> Any:
        if is_float(self.node):
            raise TooComplex(f"it needs the very value of {text_of(self.node)}, which is real")
        least, most = self.node.bounds
        while least < most:
            middle = (least + most) // 2
            least, most = (least, middle) if self <= middle else (middle + 1, most)
        return least

    def choose(self, then: Any, otherwise: Any) -> Any:
        a, b = take_apart(then), take_apart(otherwise)
        if a.form not in (int, float) or a.form != b.form:
            return then if self else otherwise
        return symbol(apply("where", self.node, *a.numbers, *b.numbers))

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return _result(_follow, function, arguments)

    def look_up(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return _result(tabulate, function, arguments)

    def _whole(self, rounding: str) -> Any:
        return symbol(apply(rounding, self.node)) if is_float(self.node) else self


def symbol(value: Value) -> Any:
    return Symbol(value) if isinstance(value, Node) else value


def value_of(number: Any) -> Value:
    if isinstance(number, Symbol):
        return number.node
    return int(number) if isinstance(number, Integral) else float(number)


def _operate(name: str, left: Any, right: Any) -> Any:
    if not isinstance(left, Symbol | Real) or not isinstance(right, Symbol | Real):
        return NotImplemented
    a, b = value_of(left), value_of(right)
    if name in _OF_INTEGERS and (is_float(a) or is_float(b)):
        return NotImplemented
    if name in ("/", "//", "%") and right == 0:
        raise ZeroDivisionError("division by zero")
    if name == "<<" and right < 0:
        raise ValueError("negative shift count")
    if name == "/" or is_float(a) or is_float(b):
        a, b = (each if is_float(each) else apply("float", each) for each in (a, b))
    result = apply(name, a, b)
    return (
        _bounded(symbol(result))
        if name == "/" and math.inf in bounds_of(result)
        else symbol(result)
    )


def _bounded(ratio: Symbol) -> Any:
    """The bounds of its divisor include 0, so it needs bounds of its own."""
    if not -_MOST_RATIO <= ratio <= _MOST_RATIO:
        raise OverflowError(f"a ratio exceeds {_MOST_RATIO:g}; keep its divisor's bounds from 0")
    return symbol(apply("max", apply("min", ratio.node, _MOST_RATIO), -_MOST_RATIO))


def _follow(function: Callable[..., Any], arguments: Any) -> Cases:
    """Through the function's own code if that takes symbols, and else by a table."""
    try:
        tree = explore(partial(attempt, function, *arguments.filled(symbol)), _MOST_PATHS)
    except TooComplex:
        return tabulate(function, arguments)
    forms = (leaf.outcome.form for leaf in leaves(tree))
    kinds = {form.cause.kind for form in forms if isinstance(form, Failure)}
    if kinds & {TypeError, AttributeError}:
        return tabulate(function, arguments)
    return merge(tree)


def _result(method: Callable[..., Cases], function: Any, arguments: tuple[Any, ...]) -> Any:
    given = take_apart(arguments)
    key = function, given.form, *given.numbers
    if key not in _calls:
        _calls[key] = method(function, given)
    index, outcomes = _calls[key]
    result = outcomes[symbol(index)].filled(symbol)
    if isinstance(result, Failure):
        error = result.cause.error
        error.args = ("".join(map(str, result.message)),)
        raise error
    return result
