"""Tables that serve any family whose contenders are the floor, cubinet and then its peers."""

from collections.abc import Sequence

from ..ops.results import CONTENDERS, FLOOR, OURS, Results
from .cells import mean, number, table, text, with_best_in_bold, worst_error


def family_summary(results: Results, families: Sequence[str]) -> str:
    """Geometric means of the time over the floor's, and the worst errors."""
    rivals = list(dict.fromkeys(name for family in families for name in CONTENDERS[family][1:]))
    rows = []
    for family in families:
        cases = list(results.cases_of(family).values())
        means = (mean(cases, rival) for rival in rivals)
        worst = (worst_error(cases, rival) for rival in rivals)
        rows.append([f"`{family}`", str(len(cases)), *means, *worst])
    header = [f"{rival} {figure}" for figure in ("÷ floor", "error") for rival in rivals]
    return table(["call", "cases", *map(text, header)], rows)


def family_times(results: Results, family: str, style: str = ".1f") -> str:
    """Microseconds with each case's best in bold, and how many times as long the peers take."""
    cases, (_, *rivals) = results.cases_of(family), CONTENDERS[family]
    ratios = [(OURS, FLOOR), *((peer, OURS) for peer in rivals[1:])]
    rows = [
        [
            text(name),
            f"{(case.read_bytes + case.written_bytes) / 1e6:.0f}",
            number(case.microseconds(FLOOR), style),
            *with_best_in_bold(case, rivals, style),
            *(number(case.ratio(*pair), ".2f") for pair in ratios),
        ]
        for name, case in cases.items()
    ]
    means = (mean(list(cases.values()), *pair) for pair in ratios)
    rows.append(["**geometric mean**", "", "", *[""] * len(rivals), *means])
    header = [*(f"{name} µs" for name in (FLOOR, *rivals)), *map(" ÷ ".join, ratios)]
    return table(["case", "MB", *map(text, header)], rows)
