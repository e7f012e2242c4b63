"""The search for shapes that are much slower than their neighbours."""

import pytest

from benchmarks.studies import cliffs


def test_a_step_of_more_than_a_quarter_is_marked_in_either_direction():
    figures = cliffs.describe([1, 2, 3, 4], [1.0, 1.25, 1.6, 1.2])
    assert list(figures) == ["1: 1.00", "2: 1.25", "! 3: 1.60", "! 4: 1.20"]


@pytest.mark.parametrize("line", cliffs.LINES, ids=lambda line: f"{line.family}-{line.axis}")
def test_a_line_has_different_cases_of_under_a_gigabyte(line):
    assert len({repr(line.fields(value)) for value in line.values}) == len(line.values)
    assert all(0 < case.read_bytes + case.written_bytes < 1e9 for case in line.cases())
