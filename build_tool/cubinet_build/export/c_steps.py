"""Expressions as C: a constant for each step, and the tables that steps look up."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from .symbolic.expressions import Node, Value, in_order, is_float
from .symbolic.tables import Runs


def literal(number: float) -> str:
    if isinstance(number, float):
        if math.isfinite(number):
            return repr(number)  # which reads back as the same double
        return "NAN" if math.isnan(number) else "HUGE_VAL" if number > 0 else "-HUGE_VAL"
    signed = (number + 2**63) % 2**64 - 2**63  # a u64 has the same bits
    return "INT64_MIN" if signed == -(2**63) else str(int(signed))


class Tables:
    """The arrays of a source file. Equal ones are shared."""

    def __init__(self) -> None:
        self.names: dict[tuple[str, tuple[str, ...]], str] = {}  # by their type and their items

    def name_of(self, values: Sequence[Any], kind: str | None = None) -> str:
        if isinstance(values[0], float):
            kind = "double"
        kind = kind or f"int{next(n for n in (16, 32, 64) if _fit(values, n))}_t"
        return self.names.setdefault((kind, (*map(literal, values),)), f"table{len(self.names)}")


def _fit(values: Iterable[int], bits: int) -> bool:
    return all(value.bit_length() < bits for value in values)


class Steps:
    """Those of one block of a function. They can use those of the enclosing block."""

    def __init__(self, tables: Tables, names: dict[Node, str]) -> None:
        self._tables, self._names = tables, dict(names)

    def within(self) -> Steps:
        return Steps(self._tables, self._names)

    def text(self, value: Value) -> str:
        """Of a constant, or a value that has been worked out."""
        return self._names[value] if isinstance(value, Node) else literal(value)

    def work_out(self, values: Iterable[Any]) -> list[str]:
        """The statements that these values still need."""
        lines = []
        for node in in_order(values, self._names):
            self._names[node] = name = f"v{len(self._names)}"
            operands = [*map(self.text, node.operands)]
            if isinstance(node.table, Runs):
                keys = self._tables.name_of([n for key in node.table.keys for n in key], "int64_t")
                lines.append(f"const int64_t {name}key[] = {{{', '.join(operands)}}};")
                run = f"find({keys}, {len(node.table.keys)}, {name}key, {len(operands)})"
                text = f"{self._tables.name_of(node.table.results)}[{run}]"
            elif node.table:
                text = f"{self._tables.name_of(node.table.values)}[{operands[0]}]"
            else:
                assert node.operator
                text = node.operator.spelling.format(*operands)
            # A compiler may fuse a product with a later sum, which rounds once where Python does
            # twice.
            kind = "volatile double" if node.name == "*" else "double"
            lines.append(f"const {kind if is_float(node) else 'int64_t'} {name} = {text};")
        return lines
