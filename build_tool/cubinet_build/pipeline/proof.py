"""The proof that a catalog holds all that a build would put into it. Nothing is compiled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cubinet._format.manifest_file import CatalogPath

from ..errors import UsageError
from ..spec.archs import option_targets
from ..spec.builtin_files import MATRIX_NAME
from ..spec.matrix import Block, Families, Matrix, local_families, matrix_blocks, read_matrix
from ..workload.coverage import Coverage, check_coverage
from ..workload.deployments import matrix_deployments
from ..workload.needs import Need, Workload, read_workload
from .blocks import with_targets
from .expansion import expand


@dataclass(frozen=True)
class Question:
    """What `cubinet check` was asked."""

    catalog: CatalogPath
    matrix: Path | None
    workload: Workload
    archs: Sequence[str] = ()
    driver: int | None = None
    templates: Sequence[Path] = ()


@dataclass(frozen=True)
class Proof:
    coverage: Coverage
    matrix: Matrix | None  # whose blocks it is about


def prove(question: Question, notes: list[str]) -> Proof:
    archs = option_targets(question.archs)
    if question.workload.deployments and not archs:
        raise UsageError("--model needs --arch: the GPU to serve on, such as sm_90")
    deployments = [
        replace(deployment, targets=archs) for deployment in question.workload.deployments
    ]
    blocks: list[Block] = []
    if matrix := _matrix(question):
        families = Families([*question.templates, *matrix.templates])
        own = matrix_deployments(matrix, families)
        if not (own or question.matrix):  # or a forgotten --model would pass for a proof
            raise _nothing_to_prove()
        deployments += with_targets(own, matrix, archs, notes)
        blocks += with_targets(matrix_blocks(matrix, families), matrix, archs, notes)
        if not (deployments or blocks or question.workload):
            raise UsageError("\n".join(["there is nothing to prove", *notes]))
    else:
        families = local_families(question.templates)
    demand = read_workload(Workload(deployments, question.workload.traces), families, notes, archs)
    if blocks:
        demand.needs.extend(_block_needs(blocks, notes))
    return Proof(check_coverage(question.catalog, demand, question.driver, families), matrix)


def _matrix(question: Question) -> Matrix | None:
    """As in a build, --model and --trace take the place of a matrix that was not named."""
    if question.matrix:
        return read_matrix(question.matrix)
    if question.workload:
        return None
    if not Path(MATRIX_NAME).is_file():
        raise _nothing_to_prove()
    return read_matrix(Path(MATRIX_NAME))


def _nothing_to_prove() -> UsageError:
    return UsageError(
        f"give --model or --trace, or name a MATRIX, or write [[model]] blocks in ./{MATRIX_NAME}"
    )


def _block_needs(blocks: Sequence[Block], notes: list[str]) -> Iterator[Need]:
    jobs, _ = expand(blocks, (), (), notes)
    for job in jobs:
        yield Need(job.family.name, job.axes, f"block {job.family.name}", (job.target,))
