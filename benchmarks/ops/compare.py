"""Times attention and Mamba-2 beside the floor and the peers, and checks every result.

    python -m benchmarks.ops.compare artifacts -o benchmarks/results/performance.json

Needs PyTorch. The peers run if `flashinfer-python`, `vllm` and `mamba-ssm` are installed, and some
compile on first use. A run that is narrowed by an option adds to the results that the output
already holds, and each figure records its run.
"""

import faulthandler
import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

import cubinet
from cubinet._cuda.device import device_info
from cubinet._cuda.driver import call, cuda
from cubinet_build.harness.bench import matches

from .results import (
    CONTENDERS,
    FLOOR,
    LATENT,
    PREFILL,
    Case,
    Outcome,
    Results,
    load,
    load_to_extend,
    save,
)
from .workloads import workloads_of

_CRASHES_ALLOWED = 2  # a contender and family; each costs a new process, and so several seconds
_EVERY_CONTENDER = tuple(dict.fromkeys(name for names in CONTENDERS.values() for name in names))


@dataclass(frozen=True)
class Job:
    """No pattern, contender or family means all of them."""

    catalog_dir: Path
    output: Path
    patterns: Sequence[str]
    contenders: Sequence[str]
    timeout: float
    families: Sequence[str] = ()

    def workloads(self) -> list[tuple[str, Any]]:
        return [
            (family, workload)
            for family in CONTENDERS
            if not self.families or family in self.families
            for workload in workloads_of(family).values()
            if matches(workload.name, self.patterns)
        ]

    def contenders_of(self, family: str) -> list[str]:
        return [c for c in CONTENDERS[family] if not self.contenders or c in self.contenders]

    def outcomes(self, results: Results) -> Iterator[tuple[str, str, Outcome]]:
        """Those that this job has measured so far, each with its family and contender."""
        for family, workload in self.workloads():
            for contender, outcome in results.cases[workload.name].outcomes.items():
                if contender in self.contenders_of(family):
                    yield family, contender, outcome


def run(job: Job, results: Results) -> Results:
    """Adds to `results`, in a child process, and in another whenever a contender crashes one."""
    results.runs.append({})
    for family, w in job.workloads():
        earlier = results.cases[w.name].outcomes if w.name in results.cases else {}
        kept = {name: o for name, o in earlier.items() if name not in job.contenders_of(family)}
        results.cases[w.name] = Case(w.group, w.read_bytes, kept, family, w.written_bytes, w.flops)
    order = (name for family in CONTENDERS for name in workloads_of(family))
    results.cases = {name: results.cases[name] for name in order if name in results.cases}
    save(results, job.output)
    while True:
        child = multiprocessing.get_context("spawn").Process(target=_measure_the_rest, args=[job])
        child.start()
        child.join()
        before, results = results, load(job.output)
        if child.exitcode == 0:
            return results
        if results == before:
            raise click.ClickException("the measuring process could not start")


def _measure_the_rest(job: Job) -> None:
    from . import contenders  # PyTorch takes seconds to import, and only the child needs it

    results = load(job.output)
    catalog = cubinet.Catalog.open(job.catalog_dir)
    gpu = contenders.open_gpu()
    crashes = Counter((f, name) for f, name, o in job.outcomes(results) if o.status == "crashed")
    for family, workload in job.workloads():
        case = results.cases[workload.name]
        arena = contenders.ARENAS[family](workload, catalog, gpu)
        for contender in job.contenders_of(family):
            if contender in case.outcomes:
                continue
            if crashes[family, contender] >= _CRASHES_ALLOWED:
                outcome = Outcome("failed", detail="not run, after it crashed on other cases")
            else:
                case.outcomes[contender] = Outcome("crashed", detail="it died or timed out")
                save(results, job.output)
                faulthandler.dump_traceback_later(job.timeout, exit=True)
                outcome = arena.measure(contender)
                faulthandler.cancel_dump_traceback_later()
            case.outcomes[contender] = replace(outcome, run=len(results.runs) - 1)
            results.runs[-1] |= contenders.versions()
            save(results, job.output)
            click.echo(_describe(workload.name, case, contender))
            if outcome.status == "crashed":
                sys.exit(1)
        del arena
        contenders.free_memory()


def _device_name() -> str:
    """Without a context, which would take memory from the child."""
    name: bytes = call(cuda.cuDeviceGetName, 256, device_info(0).ordinal)
    return name.partition(b"\0")[0].decode()


def _describe(name: str, case: Case, contender: str) -> str:
    outcome = case.outcomes[contender]
    line = f"{name:26} {contender:24}"
    if outcome.status != "ok":
        return f"{line} {outcome.status}: {outcome.detail}"
    line += f" {outcome.microseconds:7.1f} µs"
    if contender != FLOOR and (ratio := case.ratio(contender)):
        line += f" {ratio:5.2f} × floor"
    if contender != FLOOR and case.family in (PREFILL, LATENT):
        line += f" {case.teraflops_per_second(contender):4.0f} TFLOP/s"
    if outcome.error is not None:
        line += f"  error {outcome.error:.5f}"
    if outcome.scratch_bytes is not None:
        line += f"  scratch {outcome.scratch_bytes / 1e6:.1f} MB"
    return f"{line}  {outcome.detail}".rstrip()


@click.command(help=__doc__)
@click.argument(
    "catalog_dir", type=click.Path(file_okay=False, path_type=Path), default="artifacts"
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option("--case", "patterns", multiple=True, help="Only cases with this in their name.")
@click.option(
    "--family",
    "families",
    type=click.Choice(list(CONTENDERS)),
    multiple=True,
    help="Only this family.",
)
@click.option(
    "--only", type=click.Choice(_EVERY_CONTENDER), multiple=True, help="Only this contender."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=900,
    show_default=True,
    help="Seconds for one contender on one case, compiling included.",
)
def main(
    catalog_dir: Path,
    output: Path,
    patterns: Sequence[str],
    families: Sequence[str],
    only: Sequence[str],
    timeout: float,
) -> None:
    job = Job(catalog_dir, output, patterns, only and (FLOOR, *only), timeout, families)
    if not job.workloads():
        raise click.BadParameter("no case matches", param_hint="--case")
    try:
        # Both fail here, if they must, before an earlier run's results are overwritten.
        cubinet.Catalog.open(catalog_dir)
        device = _device_name()
        narrowed = patterns or families or only
        results = run(job, load_to_extend(output, device) if narrowed else Results(device=device))
    except (cubinet.Error, OSError) as error:
        raise click.ClickException(str(error)) from None
    statuses = [outcome.status for *_, outcome in job.outcomes(results)]
    if failures := sum(status not in ("ok", "unsupported") for status in statuses):
        raise click.ClickException(f"{failures} of {len(statuses)} failed; {output} says why")


if __name__ == "__main__":
    main()
