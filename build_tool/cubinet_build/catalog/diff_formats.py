"""A difference between catalogs as text, as Markdown for a pull request, and as JSON."""

import json
import re
from collections.abc import Iterator, Sequence

from .diff import Difference
from .listing import counted, size_text, variant_json

JSON_FORMAT = 1


def as_text(difference: Difference, regressions: Sequence[str]) -> str:
    lines = [f"{what:8} {name}: {'; '.join(details)}" for what, name, details in _rows(difference)]
    lines += [f"regression: {regression}" for regression in regressions]
    return "\n".join([*lines, _summary(difference)])


def as_markdown(difference: Difference, regressions: Sequence[str]) -> str:
    lines = [f"**{_summary(difference)}**"]
    if regressions:
        lines += ["", f"{counted(len(regressions), 'regression')}:", ""]
        lines += [f"- {_escaped(regression)}" for regression in regressions]
    if rows := list(_rows(difference)):
        lines += ["", "| change | variant | details |", "|---|---|---|"]
        for what, name, details in rows:
            lines.append(f"| {what} | {_escaped(name)} | {'<br>'.join(map(_escaped, details))} |")
    return "\n".join(lines)


def as_json(difference: Difference, regressions: Sequence[str]) -> str:
    document = {
        "format": JSON_FORMAT,
        "old_size": difference.old_bytes,
        "new_size": difference.new_bytes,
        "families": [{"family": f.family} | vars(f.change) for f in difference.families],
        "added": [variant_json(variant) for variant in difference.added],
        "removed": [variant_json(variant) for variant in difference.removed],
        "changed": [
            variant_json(changed.variant) | {"changes": [*map(vars, changed.changes)]}
            for changed in difference.changed
        ],
        "unchanged": difference.unchanged,
        "damaged": [
            variant_json(variant) | {"catalog": side, "reason": reason}
            for side, damage in (("old", difference.old_damage), ("new", difference.new_damage))
            for variant, reason in damage
        ],
        "regressions": regressions,
    }
    return json.dumps(document, indent=2)


FORMATS = {"text": as_text, "markdown": as_markdown, "json": as_json}


def _rows(difference: Difference) -> Iterator[tuple[str, str, list[str]]]:
    for family in dict.fromkeys(found.family for found in difference.families):
        yield "family", family, [str(f.change) for f in difference.families if f.family == family]
    for what, variants in (("added", difference.added), ("removed", difference.removed)):
        yield from ((what, variant.name, [size_text(variant.size)]) for variant in variants)
    for changed in difference.changed:
        yield "changed", changed.variant.name, list(map(str, changed.changes))
    for variant, reason in (*difference.old_damage, *difference.new_damage):
        yield "damaged", variant.name, [reason.replace(f" ({variant.name})", "")]


def _summary(difference: Difference) -> str:
    damaged = len(difference.old_damage) + len(difference.new_damage)
    return (
        f"{len(difference.added)} added, {len(difference.removed)} removed, "
        f"{len(difference.changed)} changed, {difference.unchanged} unchanged; "
        f"from {size_text(difference.old_bytes)} to {size_text(difference.new_bytes)}"
    ) + (f"; {counted(damaged, 'damaged cubin')}" if damaged else "")


def _escaped(text: str) -> str:
    """Names from a manifest must not become markup. An underscore within a word cannot."""
    return re.sub(
        r"[\\`*\[\]<|&~$@#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )
