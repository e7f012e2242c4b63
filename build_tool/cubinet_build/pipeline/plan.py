"""From a command line, a matrix and what the output folder holds to the variants to build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cubinet._format.manifest import Manifest, Variant
from cubinet._format.manifest_file import read_manifest
from cubinet._format.misses import needs_cuda_12, rebuild_command

from ..catalog.listing import counted
from ..catalog.record import Record, read_record
from ..catalog.update import Identity, Policy, left_over, read_held, refusal
from ..compile.job import Job
from ..errors import BuildError, itemized
from ..spec.archs import exact_targets, option_targets
from ..spec.family import families_in
from ..spec.flags import check_flags
from ..spec.matrix import (
    Block,
    Families,
    Matrix,
    check_budgets,
    default_matrix,
    matrix_blocks,
    read_matrix,
)
from ..workload.cutting import needed_blocks
from ..workload.deployments import matrix_deployments
from ..workload.needs import Workload, whole_demand
from .blocks import added_block, filtered, with_targets
from .expansion import expand
from .held import outdated, rebuilds


@dataclass(frozen=True)
class Request:
    """What `cubinet build` was asked for."""

    output: Path
    matrix: Path | None = None
    archs: Sequence[str] = ()
    only: Sequence[str] = ()
    add: Sequence[str] = ()
    templates: Sequence[Path] = ()
    workload: Workload = field(default_factory=Workload)
    policy: Policy | None = None  # from --keep or --replace
    include: Sequence[Path] = ()

    @property
    def default_policy(self) -> Policy:
        """Only a whole matrix file says all that a catalog should hold."""
        if self.add or self.only:
            return Policy.KEEP
        return Policy.REFUSE if self.archs or self.workload else Policy.REPLACE


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    record: Record
    policy: Policy
    cuda_12: bool  # the catalog that is added to, or a trace, is for drivers older than 580
    notes: tuple[str, ...]  # what was left out, and why
    refusal: str = ""  # why the build must not start: it would drop variants unasked
    unwanted: frozenset[Identity] = frozenset()  # held variants to drop although the rest is kept


def make_plan(request: Request) -> Plan:
    matrix = read_matrix(request.matrix or default_matrix(request.templates))
    families = Families([*request.templates, *matrix.templates])
    policy = request.policy or request.default_policy
    held = None if policy is Policy.REPLACE else read_held(request.output, policy)
    kept = held if policy is Policy.KEEP else None
    archs = option_targets(request.archs)
    added = [added_block(text, families) for text in request.add]

    notes: list[str] = []
    # With --add, --model or --trace, a matrix that was not named lends only its settings.
    builds_matrix = request.matrix or not (added or request.workload)
    blocks = matrix_blocks(matrix, families) if builds_matrix else []
    blocks = list(with_targets(blocks, matrix, archs, notes))
    kept_archs = exact_targets([v.arch for v in kept.variants], "the catalog") if kept else ()
    blocks += with_targets(added, matrix, archs, notes, kept_archs)
    deployments = matrix_deployments(matrix, families) if builds_matrix else []
    deployments = [
        *with_targets(deployments, matrix, archs, notes),
        *with_targets(request.workload.deployments, matrix, archs, notes, kept_archs),
    ]
    demand = whole_demand(Workload(deployments, request.workload.traces), families, notes, archs)
    blocks += needed_blocks(demand.needs, families, notes)
    blocks = filtered(blocks, request.only)
    if builds_matrix and not added:
        notes += _unused(request.templates, blocks)

    drivers = [need.driver for need in demand.needs]
    if kept:
        used = {block.family.name: block.family for block in blocks}
        stale = outdated(kept, used)
        again = rebuilds(stale, used)
        if again.impossible:
            raise _cannot_rebuild(request.output, again.reasons)
        blocks += again.blocks
        drivers += [max(v.least_driver for v in kept.variants), *(v.least_driver for v in stale)]

    settings: Record | Matrix
    if kept and not builds_matrix:
        settings = _recorded_settings(request.output, kept)
    else:
        settings = matrix
        check_budgets(matrix, families)
        check_flags(matrix.flags, f"{matrix.path}: [build] flags")
    jobs, records = expand(blocks, (*request.include, *matrix.include), settings.flags, notes)
    rest = _not_built(held, jobs) if held else []
    if kept and rest and read_record(kept).flags != settings.flags:
        notes.append(
            f"warning: the flags have changed, and {request.output} keeps "
            f"{counted(len(rest), 'variant')} with the old ones until `cubinet rebuild`"
        )
    return Plan(
        jobs,
        # A part that --only picks is not yet what any model needs.
        Record(
            records,
            settings.flags,
            settings.budgets,
            () if request.only else tuple(demand.purposes),
        ),
        policy,
        any(map(needs_cuda_12, drivers)),
        tuple(notes),
        refusal=refusal(request.output, rest) if rest and not kept else "",
    )


def rebuild_plan(
    folder: Path,
    templates: Sequence[Path],
    include: Sequence[Path] = (),
    *,
    drop_impossible: bool,
    budgets_from: Path | None = None,
) -> Plan:
    """The catalog's own variants and flags, with today's templates."""
    held = read_manifest(folder)
    matrix = read_matrix(default_matrix(templates))
    families = Families([*templates, *matrix.templates])
    absent = [name for name in held.families if name not in families.folders]
    sources = {name: families.get(name, name) for name in held.families if name not in absent}
    if not sources:
        raise BuildError(f"no family of {folder} is known here; your own need --templates DIR")
    notes = [
        f"warning: {name} is kept as it is; to rebuild it, pass --templates" for name in absent
    ]

    variants = [variant for variant in held.variants if variant.family in sources]
    again = rebuilds(variants, sources)
    if again.impossible and not drop_impossible:
        raise _cannot_rebuild(folder, again.reasons)
    notes += (f"left out {reason}" for reason in again.reasons)
    settings = _recorded_settings(folder, held)
    budgets = settings.budgets
    if budgets_from:
        given = read_matrix(budgets_from)
        check_budgets(given, families)
        budgets = given.budgets
    jobs, records = expand(again.blocks, (*include, *matrix.include), settings.flags, notes)
    return Plan(
        jobs,
        Record(records, settings.flags, budgets),
        Policy.KEEP,
        any(needs_cuda_12(variant.least_driver) for variant in variants),
        tuple(notes),
        unwanted=frozenset(variant.identity for variant in again.impossible),
    )


def _recorded_settings(folder: Path, held: Manifest) -> Record:
    record = read_record(held)
    check_flags(record.flags, f"{folder} must be built from a matrix again; its recorded flags")
    return record


def _not_built(held: Manifest, jobs: Sequence[Job]) -> list[Variant]:
    families = {job.family.name: job.family.record for job in jobs}
    return left_over(held, families, {job.identity for job in jobs})


def _cannot_rebuild(folder: Path, reasons: Sequence[str]) -> BuildError:
    command = f"{rebuild_command(folder)} --replace"
    heading = f"{folder} holds {counted(len(reasons), 'variant')} that can no longer be built:"
    return BuildError(itemized(heading, reasons, f"To go on without, run `{command}`."))


def _unused(template_folders: Sequence[Path], blocks: Sequence[Block]) -> Iterator[str]:
    used = {block.family.folder for block in blocks}
    for folder in template_folders:
        if used.isdisjoint(families_in(folder)):
            yield f"the matrix builds no family of {folder}; name one there, or pass --add FAMILY"
