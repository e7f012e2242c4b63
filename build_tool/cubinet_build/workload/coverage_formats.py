"""A proof of coverage as text and as JSON. docs/workloads.md defines both."""

import json
from collections.abc import Iterator

from ..catalog.listing import counted
from .coverage import Coverage
from .roles import LayerRole

JSON_FORMAT = 1


def as_text(catalog: str, coverage: Coverage, command: str | None) -> str:
    lines = [f"{v.status:8} {v.request}: {v.detail} [{v.origin}]" for v in coverage.verdicts]
    lines += (f"{status:8} {pair.name}: {detail}" for status, pair, detail in _roles(coverage))
    for origin, reason in coverage.refusals.items():
        lines += (f"refused  {line} [{origin}]" for line in reason.splitlines())
    lines.append(f"{catalog}: {_summary(coverage)}")
    if command:
        lines += ["To fill the gaps:", f"  {command}"]
    return "\n".join(lines)


def as_json(catalog: str, coverage: Coverage, command: str | None) -> str:
    keys = ("status", "origin", "family", "axes", "arch", "detail")
    document = {
        "format": JSON_FORMAT,
        "catalog": catalog,
        "digest": coverage.digest,
        "passed": coverage.passed,
        "requests": [{key: getattr(v, key) for key in keys} for v in coverage.verdicts],
        "roles": [
            {"status": status, "origin": pair.origin, "layer": pair.layer.kind}
            | {"role": pair.role, "detail": detail}
            for status, pair, detail in _roles(coverage)
        ],
        "refused": [{"origin": origin, "detail": why} for origin, why in coverage.refusals.items()],
        "command": command,
    }
    return json.dumps(document, indent=2)


def _roles(coverage: Coverage) -> Iterator[tuple[str, LayerRole, str]]:
    yield from (("proved", pair, pair.detail) for pair in coverage.proved)
    yield from (("unproved", pair, reason) for pair, reason in coverage.unproved.items())


def _summary(coverage: Coverage) -> str:
    covered = sum(verdict.status == "covered" for verdict in coverage.verdicts)
    wanted = sum(verdict.status != "skipped" for verdict in coverage.verdicts)
    summary = f"covers {covered} of {counted(wanted, 'request')}"
    if roles := len(coverage.proved) + len(coverage.unproved):
        summary += f", and proves {len(coverage.proved)} of {counted(roles, 'role')}"
    return summary + f"; {len(coverage.refusals)} refused" * bool(coverage.refusals)
