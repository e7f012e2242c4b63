"""The docs' Markdown tables, from the results of `compare`."""

from collections import Counter
from collections.abc import Callable
from statistics import geometric_mean

from ..ops.results import (
    APART,
    APPEND,
    ATTENTION,
    BATCH_INVARIANT,
    CONTENDERS,
    FA3,
    FLASHINFER,
    FLOOR,
    FP16,
    MAMBA_SSM,
    OURS,
    PREFILL,
    SCAN,
    STEP,
    XQA,
    Case,
    Results,
)
from .cells import ABSENT, groups, mean, number, share, table, text, with_best_in_bold, worst_error
from .family_tables import family_summary, family_times

RIVALS = (OURS, XQA, FLASHINFER, FA3)


def setup(results: Results) -> str:
    """The GPU and the libraries. If the figures come from several runs, says which gave which."""
    counts = Counter(
        (outcome.run, case.family, contender)
        for case in results.cases.values()
        for contender, outcome in case.outcomes.items()
        if outcome.status == "ok"
    )
    runs = sorted({run for run, _, _ in counts})

    def versions(run: int) -> list[str]:
        return [text(f"{name} {version}") for name, version in results.runs[run].items()]

    def figures(run: int, family: str) -> str:
        cases = len(results.cases_of(family))
        return ", ".join(
            text(name) + share(count, cases)
            for name in CONTENDERS[family]
            if (count := counts[run, family, name])
        )

    if len(runs) <= 1:
        used = [version for run in runs for version in versions(run)]
        return f"Measured with: {', '.join([text(results.device), *used])}."
    rows = (
        [str(nth), f"`{family}`", figures(run, family), ", ".join(versions(run))]
        for nth, run in enumerate(runs, 1)
        for family in CONTENDERS
        if figures(run, family)
    )
    heading = f"Measured with: {text(results.device)}, in {len(runs)} runs. "
    heading += "A ratio may join figures of two runs, and so of two such GPUs."
    return f"{heading}\n\n{table(['run', 'call', 'figures', 'libraries'], rows, text_columns=4)}"


def summary(results: Results) -> str:
    """Geometric means of the time over the floor's."""
    rows = (
        [text(group), str(len(cases)), *(mean(cases, rival) for rival in RIVALS)]
        for group, cases in groups(results).items()
    )
    return table(["group", "cases", *(f"{rival} ÷ floor" for rival in RIVALS)], rows)


def times(results: Results) -> str:
    """Microseconds, with each case's best in bold."""

    def row(name: str, case: Case) -> list[str]:
        ours = case.microseconds(OURS)
        return [
            text(name),
            f"{case.read_bytes / 1e6:.0f}",
            number(case.microseconds(FLOOR), ".1f"),
            *with_best_in_bold(case, RIVALS),
            number(ours and case.read_bytes / ours / 1e3, ".0f"),
            number(case.ratio(OURS), ".2f"),
        ]

    header = ["case", "MB", *(f"{name} µs" for name in (FLOOR, *RIVALS))]
    header += [f"{OURS} GB/s", f"{OURS} ÷ floor"]
    return table(header, (row(name, case) for name, case in results.cases_of(ATTENTION).items()))


def forms(results: Results) -> str:
    """What fused append with rotation, and batch invariance, add to the plain call."""
    rows, additions, ratios = [], [], []
    for name, case in results.cases_of(ATTENTION).items():
        plain, append = case.microseconds(OURS), case.microseconds(APPEND)
        added = append - plain if append and plain else None
        ratio = case.ratio(BATCH_INVARIANT, OURS)
        rows.append(
            [text(name), number(plain, ".1f"), number(added, "+z.1f"), number(ratio, ".2f")]
        )
        additions += [] if added is None else [added]
        ratios += [] if ratio is None else [ratio]
    rows.append(
        [
            "**worst**",
            "",
            number(max(additions, default=None), "+z.1f"),
            number(max(ratios, default=None), ".2f"),
        ]
    )
    rows.append(
        ["**geometric mean**", "", "", f"{geometric_mean(ratios):.2f}" if ratios else ABSENT]
    )
    return table(
        ["case", "plain µs", "append and rotation, µs more", "batch-invariant ÷ plain"], rows
    )


def errors(results: Results) -> str:
    """The worst token's error against float64."""
    columns = {rival: rival for rival in RIVALS} | {FP16: f"{OURS} in fp16"}
    rows = (
        [text(group), *(worst_error(cases, contender) for contender in columns)]
        for group, cases in groups(results).items()
    )
    return table(["group", *columns.values()], rows)


def prefill_summary(results: Results) -> str:
    """Our time over FlashAttention-3's, what batch invariance costs, and the worst errors."""

    def row(group: str, cases: list[Case]) -> list[str]:
        ratios = (ratio for case in cases if (ratio := case.ratio(OURS, FA3)))
        return [
            text(group),
            str(len(cases)),
            mean(cases, OURS, FA3),
            number(max(ratios, default=None), ".2f"),
            mean(cases, BATCH_INVARIANT, OURS),
            *(worst_error(cases, rival) for rival in (OURS, FA3)),
        ]

    header = ["group", "cases", f"{OURS} ÷ {FA3}", "its worst", "batch-invariant ÷ plain"]
    header += [f"{rival} error" for rival in (OURS, FA3)]
    return table(header, (row(*group) for group in groups(results, PREFILL).items()))


def prefill(results: Results) -> str:
    """Microseconds, with each case's best in bold."""
    rows = (
        [
            text(name),
            number(case.microseconds(FLOOR), ".1f"),
            *with_best_in_bold(case, (OURS, FA3)),
            number(case.teraflops_per_second(OURS), ".0f"),
            number(case.ratio(OURS, FA3), ".2f"),
        ]
        for name, case in results.cases_of(PREFILL).items()
    )
    header = ["case", *(f"{name} µs" for name in (FLOOR, OURS, FA3))]
    return table([*header, f"{OURS} TFLOP/s", f"{OURS} ÷ {FA3}"], rows)


def mixed(results: Results) -> str:
    """A mixed batch in one call, and as a prefill and a decode."""
    rows = (
        [
            text(name),
            *with_best_in_bold(case, (OURS, APART)),
            number(case.ratio(OURS, APART), ".2f"),
        ]
        for name, case in results.cases_of(PREFILL).items()
        if case.microseconds(APART)
    )
    return table(["case", "one call µs", "two calls µs", "one ÷ two"], rows)


def mamba_summary(results: Results) -> str:
    """Geometric means of the time over the floor's, and the worst errors."""
    return family_summary(results, (SCAN, STEP))


def scan(results: Results) -> str:
    return family_times(results, SCAN)


def step(results: Results) -> str:
    return family_times(results, STEP)


def scratch(results: Results) -> str:
    """The memory that a scan takes besides its inputs and results."""

    def megabytes(case: Case, contender: str) -> str:
        size = case.outcomes[contender].scratch_bytes if contender in case.outcomes else None
        return number(size and size / 1e6, ".1f")

    rivals = CONTENDERS[SCAN][1:]
    rows = (
        [text(name), *(megabytes(case, rival) for rival in rivals)]
        for name, case in results.cases_of(SCAN).items()
    )
    return table(["case", *(text(f"{rival} MB") for rival in rivals)], rows)


def host_costs(results: Results) -> str:
    """What an eager call costs the host."""
    rivals = (*RIVALS, MAMBA_SSM)
    rows = (
        [f"`{family}`", *(number(costs.get(rival), ".1f") for rival in rivals)]
        for family, costs in results.host_microseconds.items()
    )
    return table(["call", *(text(f"{rival} µs") for rival in rivals)], rows)


SECTIONS: dict[str, Callable[[Results], str]] = {
    section.__name__: section
    for section in (
        setup,
        summary,
        times,
        forms,
        errors,
        prefill_summary,
        prefill,
        mixed,
        mamba_summary,
        scan,
        step,
        scratch,
        host_costs,
    )
}
