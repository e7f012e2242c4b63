"""Cutting a catalog to a workload: the variants that serve its needs, as blocks of a matrix."""

from collections.abc import Iterable, Iterator

from cubinet._format.manifest import variant_name
from cubinet._format.misses import find_remedy
from cubinet._format.targets import Capability, Target

from ..errors import BuildError
from ..spec.matrix import Block, Families
from .needs import Need


def needed_blocks(needs: Iterable[Need], families: Families, notes: list[str]) -> Iterator[Block]:
    seen = set()
    for need in needs:
        if need.optional and need.family not in families.folders:
            notes.append(f"left out a query of {need.origin}: there is no family {need.family}")
            continue
        for capability, target in need.devices:
            block = _block(need, capability, target, families)
            if isinstance(block, Block):
                if (key := (need.family, *block.axes.values(), block.targets)) not in seen:
                    seen.add(key)
                    yield block
                continue
            asked = variant_name(need.family, need.axes, target or Target(*capability))
            if not need.optional:
                raise BuildError(f"{need.origin} cannot be served: it needs {asked}, but {block}")
            notes.append(f"left out a query of {need.origin}, {asked}: {block}")


def _block(
    need: Need, capability: Capability, target: Target | None, families: Families
) -> Block | str:
    """A block of one variant, or why there can be none."""
    family = families.get(need.family, need.origin)
    try:
        request = need.request({family.name: family.record}, capability)
    except BuildError as error:
        return str(error)
    remedy = find_remedy(family.record, request, target)
    if isinstance(remedy, str):
        return remedy
    axes = {name: (value,) for name, value in remedy.axes.items()}
    return Block(family, axes, (remedy.target,), need.origin)
