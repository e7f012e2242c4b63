"""Holding a catalog to its budgets, and joining the budgets of several."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from cubinet._format.manifest import Manifest, Variant

from ..errors import BuildError, itemized
from ..spec.budgets import Budgets, Limits

_ADVICE = (
    "[budgets] holds every family, and [budgets.FAMILY] just one. A catalog keeps its budgets "
    "until you build into it from a matrix file, or give one to `cubinet rebuild --budgets`."
)


def cubin_bytes(variants: Iterable[Variant]) -> int:
    """The size of all cubins. Variants that compile to the same bytes share one."""
    return sum({variant.digest: variant.size for variant in variants}.values())


def variant_breaches(variant: Variant, budgets: Budgets) -> Iterator[str]:
    limits, own = budgets.of(variant.family), budgets.own(variant.family)
    uses = [("the cubin", "cubin_bytes", variant.size)]
    for kernel in variant.kernels:
        uses += [
            (kernel.name, "registers", kernel.registers),
            (kernel.name, "shared_bytes", kernel.total_shared_bytes),
            (kernel.name, "spill_bytes", kernel.spill_bytes),
            (kernel.name, "stack_bytes", kernel.stack_bytes),
        ]
    for who, key, used in uses:
        yield from _breach(who, key, used, limits.get(key), variant.family if key in own else None)


def total_breaches(manifest: Manifest, budgets: Budgets) -> Iterator[str]:
    key = "catalog_bytes"
    yield from _breach("the catalog", key, cubin_bytes(manifest.variants), budgets.catalog_bytes)
    for family, limits in budgets.families.items():
        used = cubin_bytes(variant for variant in manifest.variants if variant.family == family)
        yield from _breach(family, key, used, limits.catalog_bytes, family)


def enforce_on_variant(variant: Variant, budgets: Budgets) -> None:
    if breaches := list(variant_breaches(variant, budgets)):
        raise BuildError("\n".join([*breaches, _ADVICE]))


def enforce(manifest: Manifest, budgets: Budgets) -> None:
    breaches = [f"{v.name}: {b}" for v in manifest.variants for b in variant_breaches(v, budgets)]
    if breaches := [*total_breaches(manifest, budgets), *breaches]:
        raise BuildError(itemized("the catalog was not written:", breaches, _ADVICE))


def joined(parts: Sequence[tuple[Budgets, Iterable[str]]]) -> Budgets:
    """Budgets under which the families of each part keep the limits that they had."""
    first = parts[0][0]
    if all(budgets == first for budgets, _ in parts):
        return first
    general = {
        key: limit
        for key, limit in first.stated().items()
        if all(getattr(budgets, key) == limit for budgets, _ in parts)
    }
    own = {
        family: dict(budgets.of(family).items() - general.items())
        for budgets, families in parts
        for family in families
    }
    return Budgets(**general, families={name: Limits(**own[name]) for name in own if own[name]})


def limits_text(limits: Mapping[str, int]) -> str:
    return ", ".join(f"{key} = {limit}" for key, limit in limits.items()) or "none"


def _breach(
    who: str, key: str, used: int, limit: int | None, family: str | None = None
) -> Iterator[str]:
    if limit is not None and used > limit:
        table = f"[budgets.{family}]" if family else "[budgets]"
        yield f"{who} is over budget: {key} is {used}, and {table} allows {limit}"
