"""Runs a function once for each way through its branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...errors import BuildError
from .expressions import Node, as_declared, text_of, variables_of
from .solver import Condition, may_hold


class TooComplex(BuildError):
    """Within its bounds, a function does more things than can be written down."""


@dataclass(eq=False)
class Leaf:
    conditions: list[Condition]
    outcome: Any


@dataclass(eq=False)
class Fork:
    condition: Node
    then: Tree
    otherwise: Tree


Tree: TypeAlias = Leaf | Fork

# The forks of the run that is under way: those that it is to repeat, and then those that it found.
_forks: ContextVar[dict[Node, bool] | None] = ContextVar("forks", default=None)


def is_exploring() -> bool:
    return _forks.get() is not None


def decide(condition: Node) -> bool:
    """Which way this run goes. If the other way is open too, a later run takes it."""
    if (forks := _forks.get()) is None:
        raise BuildError(
            f"{text_of(condition)} is not known until the call; outside a kernel's function, "
            "write where(), minimum() or maximum() in place of if, min() or max()"
        )
    if condition.name == "not" and isinstance(opposite := condition.operands[0], Node):
        return not decide(opposite)
    if condition not in forks:
        for truth in False, True:
            if not may_hold((condition, truth), [*forks.items()]):
                return not truth
        forks[condition] = True
    return forks[condition]


def explore(function: Callable[[], Any], most_paths: int) -> Tree:
    paths = 0

    def grow(start: list[Condition]) -> Tree:
        nonlocal paths
        if (paths := paths + 1) > most_paths:
            names = (each.name for each in as_declared(variables_of(node for node, _ in start)))
            raise TooComplex(
                f"it takes more than {most_paths} ways, by the values of {', '.join(names)}; "
                "fix those that need not vary, or narrow their bounds"
            )
        token = _forks.set(forks := dict(start))
        try:
            outcome = function()
        finally:
            _forks.reset(token)
        taken = [*forks.items()]
        tree: Tree = Leaf(taken, outcome)
        for place in reversed(range(len(start), len(taken))):
            condition, _ = taken[place]
            tree = Fork(condition, tree, grow([*taken[:place], (condition, False)]))
        return tree

    return grow([])


def leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        yield from leaves(tree.then)
        yield from leaves(tree.otherwise)
