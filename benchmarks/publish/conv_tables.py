"""The docs' tables of the causal convolution."""

from collections.abc import Callable

from ..ops.results import CONV, CONV_STEP, Results
from .family_tables import family_summary, family_times


def conv_summary(results: Results) -> str:
    return family_summary(results, (CONV, CONV_STEP))


def conv(results: Results) -> str:
    return family_times(results, CONV)


def conv_step(results: Results) -> str:
    return family_times(results, CONV_STEP, ".2f")  # the smallest take about a microsecond


SECTIONS: dict[str, Callable[[Results], str]] = {
    section.__name__: section for section in (conv_summary, conv, conv_step)
}
