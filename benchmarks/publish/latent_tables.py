"""The docs' tables of latent attention."""

from collections.abc import Callable
from statistics import geometric_mean

from ..ops.results import BATCH_INVARIANT, FA3, FLASH_MLA, FLOOR, LATENT, OURS, Case, Results
from .cells import ABSENT, groups, mean, number, share, table, text, with_best_in_bold, worst_error

_RIVALS = OURS, FLASH_MLA, FA3


def latent_summary(results: Results) -> str:
    """Our time over the floor's and the best peer's, what batch invariance costs, and errors."""

    def row(group: str, cases: list[Case]) -> list[str]:
        ratios = [ratio for case in cases if (ratio := case.over_best_peer())]
        return [
            text(group),
            str(len(cases)),
            mean(cases, OURS),
            f"{geometric_mean(ratios):.2f}{share(len(ratios), len(cases))}" if ratios else ABSENT,
            number(max(ratios, default=None), ".2f"),
            mean(cases, BATCH_INVARIANT, OURS),
            *(worst_error(cases, rival) for rival in _RIVALS),
        ]

    header = ["group", "cases", f"{OURS} ÷ floor", f"{OURS} ÷ best peer", "its worst"]
    header += ["batch-invariant ÷ plain", *(f"{rival} error" for rival in _RIVALS)]
    return table(header, (row(*group) for group in groups(results, LATENT).items()))


def latent(results: Results) -> str:
    """Microseconds, with each case's best in bold."""
    rows = (
        [
            text(name),
            number(case.microseconds(FLOOR), ".1f"),
            *with_best_in_bold(case, _RIVALS),
            number(case.teraflops_per_second(OURS), ".0f"),
            number(case.ratio(OURS), ".2f"),
            number(case.over_best_peer(), ".2f"),
        ]
        for name, case in results.cases_of(LATENT).items()
    )
    header = ["case", *(f"{name} µs" for name in (FLOOR, *_RIVALS)), f"{OURS} TFLOP/s"]
    return table([*header, f"{OURS} ÷ floor", f"{OURS} ÷ best peer"], rows)


def latent_twins(results: Results) -> str:
    """Each FP8 or sparse case beside its dense bf16 twin, whose name lacks the first word."""
    cases, rows = results.cases_of(LATENT), []
    for name, case in cases.items():
        if twin := cases.get(name.partition("-")[2]):
            own, plain = case.microseconds(OURS), twin.microseconds(OURS)
            ratio = own / plain if own and plain else None
            rows.append(
                [text(name), number(own, ".1f"), number(plain, ".1f"), number(ratio, ".2f")]
            )
    return table(["case", "µs", "dense bf16 µs", "÷ dense bf16"], rows)


SECTIONS: dict[str, Callable[[Results], str]] = {
    section.__name__: section for section in (latent_summary, latent, latent_twins)
}
