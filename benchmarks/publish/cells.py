"""What every table is made of: its cells, its groups of cases, and its Markdown."""

import re
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from ..ops.results import ATTENTION, FLOOR, Case, Results

ABSENT = "–"


def mean(cases: Sequence[Case], contender: str, baseline: str = FLOOR) -> str:
    ratios = [ratio for case in cases if (ratio := case.ratio(contender, baseline))]
    if not ratios:
        return ABSENT
    return f"{geometric_mean(ratios):.2f}{share(len(ratios), len(cases))}"


def share(some: int, of_all: int) -> str:
    return "" if some == of_all else f" ({some} of {of_all})"


def worst_error(cases: Sequence[Case], contender: str) -> str:
    found = (case.outcomes[contender].error for case in cases if contender in case.outcomes)
    return number(max((e for e in found if e is not None), default=None), ".4f")


def with_best_in_bold(case: Case, rivals: Sequence[str], style: str = ".1f") -> list[str]:
    times = [case.microseconds(rival) for rival in rivals]
    best = min(filter(None, times), default=None)
    return [f"**{t:{style}}**" if t and t == best else number(t, style) for t in times]


def groups(results: Results, family: str = ATTENTION) -> dict[str, list[Case]]:
    found: dict[str, list[Case]] = {}
    for case in results.cases_of(family).values():
        found.setdefault(case.group, []).append(case)
    return found


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    alignments = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))


def number(value: float | None, style: str) -> str:
    return ABSENT if value is None else format(value, style)


def text(words: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&]", r"\\\g<0>", " ".join(words.split()))
