"""The one command that fills all the gaps that a proof found."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cubinet._format.misses import addition, build_command

from ..spec.builtin_files import MATRIX_NAME
from ..workload.coverage import Verdict
from .proof import Proof, Question


def mending_command(question: Question, proof: Proof) -> str | None:
    """None if no build can fill any."""
    gaps = [verdict for verdict in proof.coverage.verdicts if verdict.is_gap]
    if not any(gap.remedy for gap in gaps):
        return None
    if not isinstance(question.catalog, Path) and any(gap.status == "damaged" for gap in gaps):
        return None  # a wheel is mended in a copy, and this one cannot be copied

    matrix, templates = proof.matrix, [*question.templates]
    # A matrix is short to name, but it builds nothing if a model is refused, and it passes over a
    # damaged variant that it does not ask for itself.
    all_build = all(gap.remedy and gap.status == "missing" for gap in gaps)
    if matrix and all_build and not (proof.coverage.refusals or question.workload):
        what = [str(matrix.path), "--keep", *_repeated("--arch", question.archs)]
    else:
        what = [*_additions(gaps)]
        if matrix and matrix.path != Path(MATRIX_NAME):  # which a build would not find
            templates += matrix.templates
            what += _repeated("--include", matrix.include)
    what += _repeated("--templates", templates)
    return build_command(question.catalog, *what, cuda_12=any(gap.cuda_12 for gap in gaps))


def _additions(gaps: Sequence[Verdict]) -> Iterator[str]:
    """Adding a variant also builds its family again, if that has another interface."""
    archs: dict[str, dict[str, None]] = {}  # by variant, in order
    for gap in gaps:
        if gap.remedy:
            variant = addition(gap.family, gap.remedy.axes)
            archs.setdefault(variant, {})[gap.remedy.target.spelling] = None
    lists = {variant: ",".join(sorted(spellings)) for variant, spellings in archs.items()}
    if len(distinct := set(lists.values())) == 1:
        yield from ("--arch", *distinct, *_repeated("--add", lists))
    else:
        for variant, own in lists.items():
            yield from ("--add", f"{variant}{',' if ':' in variant else ':'}archs={own}")


def _repeated(option: str, values: Iterable[object]) -> list[str]:
    return [word for value in values for word in (option, str(value))]
