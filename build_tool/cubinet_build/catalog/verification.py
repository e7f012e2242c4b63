"""Checking a catalog without a GPU: digests, each ELF against the manifest, and budgets."""

from collections import Counter
from collections.abc import Iterator, Mapping

from cubinet import CatalogError, Error
from cubinet._format.cubin_label import has_label
from cubinet._format.manifest import MANIFEST_NAME, Family, KernelInfo, Manifest, Variant
from cubinet._format.manifest_file import CatalogPath, read_cubin
from cubinet._format.targets import read_target

from ..compile.cubin import Elf, ElfKernel, read_elf
from ..spec.budgets import Budgets
from .budgets import total_breaches, variant_breaches
from .record import Record, read_record


def all_problems(folder: CatalogPath, manifest: Manifest) -> list[str]:
    record = read_record(manifest)
    return catalog_problems(manifest, record.budgets) + [
        f"{variant.name}: {problem}"
        for variant in manifest.variants
        for problem in variant_problems(folder, variant, manifest.families[variant.family], record)
    ]


def variant_problems(
    folder: CatalogPath, variant: Variant, family: Family, record: Record
) -> list[str]:
    try:
        cubin = read_cubin(folder, variant, family.interface)
        elf = read_elf(cubin)
    except Error as error:
        return [str(error)]
    problems = [
        *_disagreements(variant, elf, len(cubin)),
        *variant_breaches(variant, record.budgets),
    ]
    # Without a label, the recorded matrix is the only other witness of what was built.
    if not has_label(cubin) and record.blocks and not record.includes(variant):
        problems.append(f"it is not in the matrix that was built: {MANIFEST_NAME} was edited")
    return problems


def catalog_problems(manifest: Manifest, budgets: Budgets) -> list[str]:
    counts = Counter(variant.name for variant in manifest.variants)
    return [
        *(f"{name}: the manifest lists it {n} times" for name, n in counts.items() if n > 1),
        *total_breaches(manifest, budgets),
    ]


def damaged_cubins(folder: CatalogPath, manifest: Manifest) -> list[tuple[Variant, str]]:
    """Those that the runtime would refuse to load, each with the reason. No ELF is parsed."""
    checked = (
        (variant, damage(folder, variant, manifest.families)) for variant in manifest.variants
    )
    return [(variant, reason) for variant, reason in checked if reason]


def damage(folder: CatalogPath, variant: Variant, families: Mapping[str, Family]) -> str | None:
    try:
        read_cubin(folder, variant, families[variant.family].interface)
    except CatalogError as error:
        return str(error)
    return None


def _disagreements(variant: Variant, elf: Elf, size: int) -> Iterator[str]:
    target = read_target(variant.arch)
    pairs: dict[str, tuple[object, object]] = {
        "size": (variant.size, size),
        "compute capability": (target and target.capability, elf.capability),
        "kernels": (sorted(kernel.name for kernel in variant.kernels), sorted(elf.kernels)),
    }
    for kernel in variant.kernels:
        if kernel.name in elf.kernels:
            for what, pair in _kernel_pairs(kernel, elf.kernels[kernel.name]).items():
                pairs[f"{kernel.name}'s {what}"] = pair
    for what, (stated, found) in pairs.items():
        if stated != found:
            yield f"{what}: the manifest says {stated}, but the cubin has {found}"


def _kernel_pairs(kernel: KernelInfo, elf: ElfKernel) -> dict[str, tuple[object, object]]:
    launch = vars(elf.launch) if elf.launch else {"threads": None}
    return {
        "parameters": (tuple((p.offset, p.size) for p in kernel.parameters), elf.parameters),
        "registers": (kernel.registers, elf.registers),
        "facts": (dict(kernel.facts), elf.facts),
        **{name: (getattr(kernel, name), value) for name, value in launch.items()},
    }
