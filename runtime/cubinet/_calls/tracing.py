"""Turns a pure function of numbers into straight-line code, so that a new size costs microseconds.

The function runs once on `Traced` numbers, which compute as usual and also record how. What it asks
of their values, in an `if` or through `int()`, becomes a guard. The recording is then compiled into
a function that gives the same result for all arguments that pass the guards.

Each branch taken on a size is a recording of its own. So planning functions write `where`,
`minimum` and `maximum` for conditions that change from step to step, or put them in a function that
is `untraced`. On plain numbers these all do the plain thing.

`cubinet export` runs the same functions on `Symbolic` numbers of its own, which have only bounds.
It follows every branch, also inside what is `untraced`, and stops only at what is `tabulated`.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Number = TypeVar("Number", int, float)

_MOST_RECORDINGS = 32  # of one function. They are tried in turn, the latest first.


class Symbolic:
    """What a planning function may be given in place of a number. It has an integer's operators."""

    __slots__ = ()

    def extremes(self) -> tuple[Any, Any]:
        """The least and the greatest value that it may have."""
        raise NotImplementedError

    def fix(self) -> Any:
        """Does `fixed`."""
        raise NotImplementedError

    def choose(self, then: Any, otherwise: Any) -> Any:
        """Does `where`, as its condition."""
        raise NotImplementedError

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Calls an `untraced` function, among whose arguments it is."""
        raise NotImplementedError

    def look_up(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """The same for a `tabulated` one."""
        return self.call(function, arguments)


def _arithmetic(symbol: str, compute: Callable[[Any, Any], Any], neutral: object = None) -> Any:
    """A binary operator and its reflection. `neutral` is a right operand that changes nothing."""

    def forward(left: Any, right: Any) -> Any:
        if type(right) is int and right == neutral and type(left.value) is not bool:
            return left
        return _apply(f"({{0}} {symbol} {{1}})", compute, left, right)

    def reflected(right: Any, left: Any) -> Any:
        if symbol in "+*":
            return forward(right, left)
        return _apply(f"({{0}} {symbol} {{1}})", compute, left, right)

    return forward, reflected


class Traced(Symbolic):
    """A value, and the expression that gave it: `template` formatted with `operands`."""

    __slots__ = ("name", "operands", "recording", "template", "value")

    def __init__(
        self, recording: _Recording, value: Any, template: str = "", operands: Iterable[Any] = ()
    ) -> None:
        self.recording, self.value = recording, value
        self.template, self.operands = template, tuple(operands)
        self.name = f"v{len(recording.steps)}"
        recording.steps.append(self)

    __add__, __radd__ = _arithmetic("+", operator.add, 0)
    __sub__, __rsub__ = _arithmetic("-", operator.sub, 0)
    __mul__, __rmul__ = _arithmetic("*", operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv, 1)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift, 0)
    __and__, __rand__ = _arithmetic("&", operator.and_)
    __or__, __ror__ = _arithmetic("|", operator.or_)
    __lt__, _ = _arithmetic("<", operator.lt)
    __le__, _ = _arithmetic("<=", operator.le)
    __gt__, _ = _arithmetic(">", operator.gt)
    __ge__, _ = _arithmetic(">=", operator.ge)
    __eq__, _ = _arithmetic("==", operator.eq)
    __ne__, _ = _arithmetic("!=", operator.ne)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        self.recording.step("if not {0}: return" if self.value else "if {0}: return", None, self)
        return bool(self.value)

    def __index__(self) -> int:
        return int(fixed(self))

    def __repr__(self) -> str:
        return repr(self.value)  # for the message of an error, which ends the recording

    def fix(self) -> Any:
        self.recording.step("if {0} != {1}: return", None, self, self.value)
        return self.value

    def choose(self, then: Any, otherwise: Any) -> Any:
        template = "({1} if {0} else {2})"
        return _apply(template, lambda c, a, b: a if c else b, self, then, otherwise)

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        template = "{0}(" + ", ".join(f"{{{n + 1}}}" for n in range(len(arguments))) + ")"
        result = _apply(template, operator.call, function, *arguments)
        if not isinstance(result.value, tuple):
            return result
        items = (_apply("{0}[{1}]", operator.getitem, result, n) for n in range(len(result.value)))
        return tuple.__new__(type(result.value), items)


def fixed(value: Any) -> Any:
    """The plain value. A recording then serves only calls in which it is the same."""
    return value.fix() if isinstance(value, Symbolic) else value


def where(condition: object, then: T, otherwise: T) -> T:
    if not isinstance(condition, Symbolic):
        return then if condition else otherwise
    chosen: T = condition.choose(then, otherwise)
    return chosen


def minimum(a: Number, b: Number) -> Number:
    return where(a < b, a, b)


def maximum(a: Number, b: Number) -> Number:
    return where(a > b, a, b)


def ceil_div(dividend: int, divisor: int) -> int:
    return (dividend + (divisor - 1)) // divisor


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Has recordings call a pure function with plain values, so that it may branch freely.

    Its arguments are positional. A tuple that it returns must always have the same length.
    """

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if not (leaves := _leaves(arguments)):
            return function(*arguments, **keywords)
        result: T = leaves[0].call(function, arguments)
        return result

    return call


def tabulated(function: Callable[..., T]) -> Callable[..., T]:
    """`untraced` and cached, for a search whose arguments take few values.

    An export has a table of its results.
    """
    cached = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def call(*arguments: Any) -> T:
        try:
            return cached(*arguments)
        except TypeError:  # a symbolic number has no hash
            if not (leaves := _leaves(arguments)):
                raise
        result: T = leaves[0].look_up(cached, arguments)
        return result

    vars(call)["cache_clear"] = cached.cache_clear
    return call


class Specialised:
    """Calls `function` through its recordings, and makes one where none serves.

    Its arguments are nested tuples. Their numbers are traced; all else is compared.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._recordings: tuple[Callable[..., Any], ...] = ()

    def __call__(self, *arguments: Any) -> Any:
        for recorded in self._recordings:
            if (result := recorded(arguments)) is not None:
                return result
        recording = _Recording()
        inputs = recording.inputs(arguments)
        traced = self._function(*recording.guarded(inputs))
        recorded = recording.compile(inputs, traced)
        self._recordings = (recorded, *self._recordings[: _MOST_RECORDINGS - 1])
        return _plain(traced)


class _Recording:
    def __init__(self) -> None:
        self.steps: list[Traced] = []  # inputs, expressions and guards, in the order of events
        self._known: dict[tuple[object, ...], Traced] = {}
        self._constants: dict[str, object] = {}

    def inputs(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(self.inputs, argument))
        return Traced(self, argument)

    def guarded(self, inputs: Any) -> Any:
        if isinstance(inputs, tuple):
            return tuple(map(self.guarded, inputs))
        return inputs if isinstance(inputs.value, int | float) else fixed(inputs)

    def step(self, template: str, value: Any, *operands: Any) -> Traced:
        """Records an expression or a guard, unless the same one came before."""
        key = template, *(self._text(operand, lambda leaf: leaf.name) for operand in operands)
        if key not in self._known:
            self._known[key] = Traced(self, value, template, operands)
        return self._known[key]

    def compile(self, inputs: Any, result: Any) -> Callable[..., Any]:
        """The function returns None where a guard fails, or a tuple has another length."""
        uses = Counter(leaf.name for leaf in _leaves(result))
        for step in reversed(self.steps):
            if uses[step.name] or step.template.startswith("if "):
                for place, operand in enumerate(step.operands):
                    mentions = step.template.count(f"{{{place}}}")
                    for leaf in _leaves(operand):
                        uses[leaf.name] += mentions

        def expression(step: Traced) -> str:
            return step.template.format(*(self._text(each, mention) for each in step.operands))

        def mention(step: Traced) -> str:
            return expression(step) if step.template and uses[step.name] == 1 else step.name

        lines = [f"try: {self._text(inputs, mention)} = arguments", "except ValueError: return"]
        for step in self.steps:
            if step.template.startswith("if "):
                lines.append(expression(step))
            elif step.template and uses[step.name] > 1:
                lines.append(f"{step.name} = {expression(step)}")
        lines.append(f"return {self._text(result, mention)}")
        namespace: dict[str, Any] = {"new": tuple.__new__, **self._constants}
        exec("\n ".join(["def recorded(arguments):", *lines]), namespace)
        recorded: Callable[..., Any] = namespace["recorded"]
        return recorded

    def _text(self, value: Any, mention: Callable[[Traced], str]) -> str:
        """Only integers are spelt out, so no text of the caller's becomes code."""
        if isinstance(value, Traced):
            return mention(value)
        if type(value) in (int, bool):
            return f"({value})"
        if not _leaves(value):
            self._constants[f"c{id(value)}"] = value
            return f"c{id(value)}"
        items = f"({''.join(self._text(item, mention) + ', ' for item in value)})"
        return (
            items if type(value) is tuple else f"new({self._text(type(value), mention)}, {items})"
        )


def _apply(template: str, compute: Callable[..., Any], *operands: Any) -> Any:
    value = compute(*_plain(operands))
    leaves = _leaves(operands)
    return leaves[0].recording.step(template, value, *operands) if leaves else value


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value] if isinstance(value, Symbolic) else []


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_plain, value))
    return value.value if isinstance(value, Traced) else value
