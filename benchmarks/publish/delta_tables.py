"""The docs' tables of the gated delta rule."""

from collections.abc import Callable

from ..ops.results import DELTA_SCAN, DELTA_STEP, Results
from .family_tables import family_summary, family_times


def delta_summary(results: Results) -> str:
    return family_summary(results, (DELTA_SCAN, DELTA_STEP))


def delta_scan(results: Results) -> str:
    return family_times(results, DELTA_SCAN)


def delta_step(results: Results) -> str:
    return family_times(results, DELTA_STEP)


SECTIONS: dict[str, Callable[[Results], str]] = {
    section.__name__: section for section in (delta_summary, delta_scan, delta_step)
}
