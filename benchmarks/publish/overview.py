"""The one table of all operations."""

from statistics import geometric_mean

from ..ops.results import CONTENDERS, OURS, Results, peers_of
from .cells import ABSENT, mean, number, share, table, text, worst_error


def peer_ratios(results: Results, family: str) -> list[float]:
    """Our time over the best peer's, for each case that a peer has run."""
    return [ratio for case in results.cases_of(family).values() if (ratio := case.over_best_peer())]


def overview(results: Results) -> str:
    def row(family: str) -> list[str]:
        cases, ratios = [*results.cases_of(family).values()], peer_ratios(results, family)
        peers = (p for p in peers_of(family) if any(case.microseconds(p) for case in cases))
        return [
            f"`{family}`",
            text(", ".join(peers)) or ABSENT,
            str(len(cases)),
            f"{geometric_mean(ratios):.2f}{share(len(ratios), len(cases))}" if ratios else ABSENT,
            number(max(ratios, default=None), ".2f"),
            mean(cases, OURS),
            worst_error(cases, OURS),
        ]

    header = ["call", "peers", "cases", "time ÷ best peer", "its worst", "time ÷ floor", "error"]
    return table(header, map(row, filter(results.cases_of, CONTENDERS)), text_columns=2)
