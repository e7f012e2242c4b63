"""Runs each variant of a catalog against its family's reference."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cubinet
from cubinet._format.manifest import Variant
from cubinet._format.manifest_file import CatalogPath, ManifestIndex
from cubinet._format.selection import obstacle
from cubinet._format.spellings import AxisValue

from ..driver import device_info
from ..spec.hooks import describe_failure, load_hooks
from .accuracy import worst_row_error
from .gpu import Gpu

Status = Literal["passed", "failed", "not run"]


@dataclass(frozen=True)
class CheckOutcome:
    variant: Variant
    status: Status
    detail: str


def run_checks(catalog_dir: CatalogPath, family_dirs: Mapping[str, Path]) -> Iterator[CheckOutcome]:
    """An outcome for each variant, in the catalog's order. Without a GPU, DriverError."""
    index = ManifestIndex(catalog_dir)
    gpu = Gpu()
    device = device_info(gpu.ordinal)
    for variant in index.variants():
        if reason := obstacle(variant, device.capability, device.shared_limit, device.driver):
            yield CheckOutcome(variant, "not run", f"it {reason}")
        elif variant.family not in family_dirs:
            yield CheckOutcome(variant, "not run", f"no template folder holds {variant.family}")
        elif not gpu.is_usable():
            yield CheckOutcome(variant, "not run", "an earlier variant's fault spoilt the context")
        else:
            catalog = cubinet.Catalog(catalog_dir, _OneVariant(index, variant))
            try:
                status, detail = _check(variant, family_dirs[variant.family], catalog, gpu)
            except Exception as error:
                status, detail = "failed", describe_failure(error)
            yield CheckOutcome(variant, status, detail)


def _check(
    variant: Variant, family_dir: Path, catalog: cubinet.Catalog, gpu: Gpu
) -> tuple[Status, str]:
    hooks = load_hooks(family_dir)
    if hooks is None or not hasattr(hooks, "checks"):
        return "not run", f"{variant.family} has no `checks` hook"
    errors, failures = [], []
    for label, result, reference, tolerance in hooks.checks(dict(variant.axes), catalog, gpu):
        errors.append(worst_row_error(result, reference))
        if not errors[-1] <= tolerance:
            failures.append(f"{label}: error {errors[-1]:.3g}, above {tolerance:.3g}")
    gpu.synchronize()  # a fault in work that no check read back is still this variant's
    if failures:
        return "failed", "; ".join(failures)
    if not errors:
        return "not run", "the `checks` hook has none for it"
    count = "1 check" if len(errors) == 1 else f"{len(errors)} checks"
    return "passed", f"{count}, worst error {max(errors):.3g}"


class _OneVariant(ManifestIndex):
    """Hides a catalog's other variants, one of which selection might prefer."""

    def __init__(self, whole: ManifestIndex, variant: Variant) -> None:
        self.matrix = whole.matrix
        self.families = {variant.family: whole.families[variant.family]}
        self._only = variant

    def variants(self) -> tuple[Variant, ...]:
        return (self._only,)

    def find(self, family: str, axes: Mapping[str, AxisValue]) -> list[Variant]:
        return [self._only] if axes in self.combinations(family) else []

    def combinations(self, family: str) -> list[dict[str, AxisValue]]:
        return [dict(self._only.axes)] if family == self._only.family else []
