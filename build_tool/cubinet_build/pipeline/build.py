"""The build: render each variant, fetch or compile it, check it, and write the catalog."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from cubinet._format.cubin_label import labelled
from cubinet._format.manifest import Manifest, Variant

from ..catalog import folder as catalog_folder
from ..catalog.budgets import enforce_on_variant
from ..catalog.record import record_json
from ..compile.cache import Cache, Entry, Headers, digest, recipe_for
from ..compile.compilation import Unit, linked_folders
from ..compile.compilers import Compiler
from ..compile.conformance import describe_kernels, devices_too_small
from ..compile.cubin import read_elf, read_usage
from ..compile.job import Job
from ..compile.render import render
from ..errors import BuildError
from ..spec.family import TEMPLATE_FILE
from .backends import Backend
from .plan import Plan
from .progress import Progress

_REMOTE_READS = 16  # at once, to hide a server's latency
_REMOTE_BATCH = 256  # bounds the cubins that are held in memory


@dataclass(frozen=True)
class Step:
    """A job, and what the cache has for it."""

    job: Job
    entry: Entry | None
    reason: str = ""  # why it must be compiled, if that was asked


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    compiled: int
    cached: int
    dropped: int


def look_up(
    jobs: Sequence[Job], compiler: Compiler, cache: Cache, *, explain: bool = False
) -> Iterator[Step]:
    headers_by_path: dict[tuple[Path, ...], Headers] = {}

    def step(job: Job) -> Step:
        unit = unit_for(job)
        if job.include not in headers_by_path:
            headers_by_path[job.include] = Headers(linked_folders(unit, compiler))
        headers, recipe = headers_by_path[job.include], recipe_for(unit, compiler)
        entry = cache.find(recipe, headers)
        reason = cache.explain_miss(job.name, recipe, headers) if explain and not entry else ""
        return Step(job, entry, reason)

    if not cache.remote:
        yield from map(step, jobs)
        return
    with ThreadPoolExecutor(_REMOTE_READS) as pool:
        for start in range(0, len(jobs), _REMOTE_BATCH):
            yield from pool.map(step, jobs[start : start + _REMOTE_BATCH])


def build(
    plan: Plan, folder: Path, compiler: Compiler, cache: Cache, backend: Backend, progress: Progress
) -> Outcome:
    variants: list[Variant] = []

    def accept(job: Job, entry: Entry) -> None:
        cubin = labelled(
            entry.cubin, job.family.name, job.family.interface, job.axes, str(job.target)
        )
        variant = _variant(job, entry, cubin, compiler)
        enforce_on_variant(variant, plan.record.budgets)
        if devices := devices_too_small(job, variant.total_shared_bytes):
            progress.note(f"{job.name} needs more shared memory than {', '.join(devices)} have")
        catalog_folder.write_cubin(folder, variant, cubin)
        variants.append(variant)

    with catalog_folder.writing(folder):
        misses = []
        for step in look_up(plan.jobs, compiler, cache, explain=progress.explains):
            if step.entry is None:
                misses.append(step.job)
                progress.explain(step.job.name, step.reason)
                continue
            try:
                accept(step.job, step.entry)
            except BuildError as error:
                raise _failure(step.job, error) from None
        if misses:
            _compile_all(misses, compiler, cache, backend, progress, accept)
        families = {job.family.name: job.family.record for job in plan.jobs}
        built = Manifest(record_json(plan.record), families, tuple(variants))
        update = catalog_folder.write_manifest(folder, built, plan.policy, plan.unwanted)
    return Outcome(update.manifest, len(misses), len(plan.jobs) - len(misses), update.dropped)


def _compile_all(
    jobs: Sequence[Job],
    compiler: Compiler,
    cache: Cache,
    backend: Backend,
    progress: Progress,
    accept: Callable[[Job, Entry], None],
) -> None:
    """After a failure no job starts, but those under way finish and are cached."""

    def work(job: Job) -> None:
        try:
            accept(job, _compile(job, compiler, cache, backend, progress))
        except BuildError as error:
            raise _failure(job, error) from None
        progress.advance(job.name)

    pool = ThreadPoolExecutor(backend.jobs)
    try:
        with backend, progress.counting(len(jobs)):
            futures = [pool.submit(work, job) for job in jobs]
            try:
                for future in as_completed(futures):
                    if future.exception():
                        pool.shutdown(wait=False, cancel_futures=True)
                        backend.drop_queued()
                        pool.shutdown()
                    future.result()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
    finally:
        pool.shutdown()


def _compile(
    job: Job, compiler: Compiler, cache: Cache, backend: Backend, progress: Progress
) -> Entry:
    unit = unit_for(job)  # rendered again, so that thousands of sources are not held in memory
    compiled = backend.compile(unit)
    if compiled.warnings:
        progress.note(compiled.warnings)
    entry = Entry(compiled.cubin, read_elf(compiled.cubin), read_usage(compiled.log))
    headers = Headers(linked_folders(unit, compiler))
    cache.store(job.name, recipe_for(unit, compiler), headers, compiled, entry)
    return entry


def unit_for(job: Job) -> Unit:
    return Unit(render(job), job.target, job.include, job.flags, job.family.folder / TEMPLATE_FILE)


def _variant(job: Job, entry: Entry, cubin: bytes, compiler: Compiler) -> Variant:
    return Variant(
        family=job.family.name,
        axes=job.axes,
        arch=str(job.target),
        compiler=compiler.name,
        least_driver=compiler.least_driver,
        digest=digest(cubin),
        size=len(cubin),
        kernels=describe_kernels(job, entry.elf, entry.usage),
    )


def _failure(job: Job, error: BuildError) -> BuildError:
    return BuildError(f"{job.name} failed to build:\n{textwrap.indent(str(error), '  ')}")
