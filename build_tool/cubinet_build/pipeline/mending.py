"""The one command that fills all the gaps that a proof found."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cubinet._format.misses import addition

from ..spec.builtin_files import MATRIX_NAME
from ..workload.coverage import Verdict
from .proof import Proof, Question


def mending_command(question: Question, proof: Proof) -> str | None:
    """None if no build can fill any. The catalog of a wheel is mended in a copy."""
    gaps = [verdict for verdict in proof.coverage.verdicts if verdict.is_gap]
    if not any(gap.remedy for gap in gaps):
        return None
    folder, steps = str(question.catalog), []
    if not isinstance(question.catalog, Path):
        if any(gap.status == "damaged" for gap in gaps):  # so that it cannot be copied
            return None
        folder = Path(folder).stem.removesuffix("-py3-none-any") + "-mended"
        steps.append(["cubinet", "merge", str(question.catalog), "-o", folder])

    matrix, templates = proof.matrix, [*question.templates]
    # A matrix is short to name, but it builds nothing if a model is refused, and it passes over a
    # damaged variant that it does not ask for itself.
    all_build = all(gap.remedy and gap.status == "missing" for gap in gaps)
    if matrix and all_build and not (proof.coverage.refusals or question.workload):
        what = [str(matrix.path), "--keep", *_repeated("--arch", question.archs)]
    else:
        what = [*_additions(gaps)]
        templates += matrix.templates if matrix and matrix.path != Path(MATRIX_NAME) else ()
    compiler = ["--compiler", "nvrtc"] if any(gap.cuda_12 for gap in gaps) else []
    folders = _repeated("--templates", templates)
    steps.append(["cubinet", "build", "-o", folder, *what, *compiler, *folders])
    return " && ".join(map(shlex.join, steps))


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
