"""Judges a finished call of an attention operation, and says where it went wrong."""

import numpy as np

from cubinet_build.harness.accuracy import worst_row_error

SHOWN = 6


def assert_agree(comparisons, call, case=None, owner_of="token {}".format):
    """`owner_of` says what a row of `out` belongs to."""
    __tracebackhide__ = True
    problems = [
        locate_errors(call, owner_of, label, result, expected, tolerance)
        for label, result, expected, tolerance in comparisons
        if not worst_row_error(result, expected) <= tolerance
    ]
    if problems:
        raise AssertionError("\n".join([*problems, describe(call), f"{case or ''}"[-1500:]]))


def owner_among(offsets):
    """An `owner_of` for sequences whose queries begin at these rows."""

    def owner_of(row):
        if not offsets[0] <= row < offsets[-1]:
            return "padding"
        sequence = np.searchsorted(offsets, row, "right") - 1
        return f"query {row - offsets[sequence]} of sequence {sequence}"

    return owner_of


def assert_same_bits(first, second):
    __tracebackhide__ = True
    for name in ("out", "lse_out"):
        a, b = getattr(first, name), getattr(second, name)
        places = np.argwhere(a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}"))
        if len(places):
            where = f"{len(places)} of {a.size} places, from {places[0]} to {places[-1]}"
            values = f"{a[tuple(places[0])]} against {b[tuple(places[0])]}"
            raise AssertionError(f"{name} differs in {where}: {values}\n{describe(first)}")


def locate_errors(call, owner_of, label, result, expected, tolerance):
    with np.errstate(all="ignore"):
        same = (result == expected) | (np.isnan(result) & np.isnan(expected))
        distances = np.nan_to_num(np.where(same, 0, abs(result - expected)), nan=np.inf)
        norms = np.linalg.norm(np.nan_to_num(expected, neginf=0), axis=-1)
        errors = np.where(same.all(-1), 0, np.linalg.norm(distances, axis=-1) / norms)
    wrong = [tuple(index) for index in np.argwhere(errors > tolerance).tolist()]
    lines = [f"{label}: {len(wrong)} of {errors.size} rows err by over {tolerance}"]
    for index in wrong[: SHOWN if label == "out" else 2]:
        worst = (*index, int(distances[index].argmax()))
        line = f"  {index}: error {errors[index]:.3g}"
        line += f", {result[worst]:.5g} for {expected[worst]:.5g} at {worst[-1]}"
        if label == "out":
            line += f", {owner_of(np.ravel_multi_index(index, errors.shape))}, "
            line += locate_in_token(distances[index].reshape(call.out.shape[-2:]), expected[index])
        lines.append(line)
    return "\n".join(lines)


def locate_in_token(distances, expected):
    typical = np.sqrt(np.mean(np.nan_to_num(expected) ** 2))
    heads, dims = np.nonzero(distances > 0.03 * typical)
    return f"far off in heads {spans(heads)} and dims {spans(dims)}"


def spans(indices):
    indices = np.unique(indices)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return "[" + " ".join(f"{run[0]}-{run[-1]}" for run in runs[:SHOWN] if len(run)) + "]"


def describe(call):
    def brief(value):
        if not isinstance(value, np.ndarray):
            return value
        if value.ndim == 1 and value.dtype == np.int32:
            return np.array2string(value, max_line_width=999, threshold=24, separator=",")
        return f"{value.dtype}{list(value.shape)}"

    given = {name: v for name, v in vars(call).items() if v is not None and v is not False}
    return " ".join(f"{name}={brief(value)}" for name, value in given.items())
