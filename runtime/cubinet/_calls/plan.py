"""A plan: a checked call that lacks only its addresses and its stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, zip_longest
from math import gcd
from operator import itemgetter
from typing import Any

from .._arrays.interchange import Layout
from .._arrays.kinds import KINDS, stream_handle
from .._arrays.tensor_map import EncodedMaps, tiler
from .._cuda.device import device_info
from .._errors import ArgumentError
from .._loader.catalog import Catalog
from .._loader.launch import MapSlot, PreparedLaunch, checked_extents
from .._loader.parameters import span_of
from .._loader.recording import RECORDINGS, note
from .._loader.scratch import SCRATCH_SIZES
from .call import Array, Call, Launch, Tiling
from .checks import alignment, check_arrays, check_combination, is_written, memory_of
from .declaration import Option, Result
from .definition import Definition
from .overlap import same_elements, share_memory, span
from .tracing import fixed, untraced, where

MOST_ALIGNMENT = 16  # bytes; no declaration asks for more


@dataclass(frozen=True, slots=True)
class Form:
    """What plans of different sizes share. A place counts the given arrays, then the made ones."""

    device: int
    names: tuple[str, ...]
    alignments: tuple[int, ...]
    aliases: frozenset[tuple[int, int]]  # the pairs of places that may be the very same elements
    results_of: Callable[[Sequence[Any]], Any]  # gives what the operation returns
    workspace: int | None

    def check_alignments(self, addresses: Sequence[int]) -> None:
        for name, least, address in zip(self.names, self.alignments, addresses, strict=False):
            if address % least:
                raise ArgumentError(f"{name} must be aligned to {least} bytes: {address:#x}")

    def check_overlap(self, layouts: Sequence[Layout], a: int, b: int, distance: int) -> None:
        one, other = layouts[a], layouts[b]
        if distance == 0 and (a, b) in self.aliases and same_elements(one, other):
            return
        if share_memory(one, other, distance):
            raise ArgumentError(
                f"{self.names[b]} overlaps {self.names[a]} in memory, "
                "and the call writes to one of them"
            )


# These are plain tuples, which are made and unpacked the quickest.
Made = tuple[str, tuple[int, ...], str]  # a result's name, shape and dtype
# Two places of which one is written, and the distances between which their spans meet.
Hazard = tuple[int, int, int, int]
# A launch, its line in a trace, its grid, its scratch bytes, its packed constants and its maps.
Start = tuple[PreparedLaunch, str, tuple[int, ...], int, bytes, tuple[MapSlot, ...]]
# It has no start where there is nothing to compute.
Plan = tuple[Form, tuple[Made, ...], tuple[Hazard, ...], Start | None]


def run_plan(
    plan: Plan,
    arrays: tuple[Any, ...],
    layouts: Sequence[Layout],
    addresses: list[int],
    stream: Any,
) -> Any:
    form, made, hazards, start = plan
    if gcd(MOST_ALIGNMENT, *addresses) < MOST_ALIGNMENT:
        form.check_alignments(addresses)
    for a, b, least, most in hazards:
        if least < addresses[b] - addresses[a] < most:
            form.check_overlap(layouts, a, b, addresses[b] - addresses[a])

    first = arrays[0]
    stream = stream_handle(stream, first, form.device)
    for name, shape, dtype in made:
        result, address = KINDS[type(first)].empty(first, shape, dtype, name, stream)
        arrays += (result,)
        addresses.append(address)

    if start is not None:
        prepared, trace_line, grid, scratch_bytes, packed, maps = start
        if RECORDINGS:
            note(trace_line)
        workspace = 0 if form.workspace is None else addresses[form.workspace]
        prepared.run(grid, stream, packed, addresses, maps, scratch_bytes, first, workspace)
    return form.results_of(arrays)


def checked_call(
    definition: Definition, layouts: Mapping[str, Layout], options: dict[str, Any]
) -> tuple[Call, set[str]]:
    """The call, if it is valid, and the names of the arguments that count as given."""
    for name, each in definition.arguments.items():
        if isinstance(each, Option) and each.is_flag:
            options[name] = fixed(options[name])
    given = {*layouts, *(n for n, v in options.items() if v is not None and v is not False)}
    check_combination(definition.arguments, given)
    call = check_arrays(definition.arrays, definition.varying, layouts, options, given)
    definition.check(call)
    return call, given


def alignments(definition: Definition, call: Call) -> tuple[int, ...]:
    """In bytes, of the address of each of the call's arrays."""
    declared = definition.arrays
    return tuple(
        alignment(memory_of(declared[name], len(shape), call.sizes), dtype)
        for name, (shape, _, dtype) in call.arrays.items()
    )


def make_plan(
    definition: Definition,
    array_names: Sequence[str],
    option_names: Sequence[str],
    catalog: Catalog,
    layouts: tuple[Layout, ...],
    option_values: tuple[Any, ...],
) -> Plan:
    """Checks a call and plans it. The numbers in `layouts` and `option_values` may be traced.

    The options that are named beyond the last value are None.
    """
    declared = definition.arrays
    options = dict(zip_longest(option_names, option_values))
    call, given = checked_call(definition, dict(zip(array_names, layouts, strict=True)), options)

    names, device = tuple(call.arrays), fixed(layouts[0][3])
    aliases = (
        (names.index(each.may_be), names.index(name))
        for name, each in declared.items()
        if name in names and each.may_be in names and each.may_be_with in (None, *given)
    )
    results = [names.index(n) for n in declared if n in names and isinstance(declared[n], Result)]
    form = Form(
        device=device,
        names=names,
        alignments=alignments(definition, call),
        aliases=frozenset(aliases),
        results_of=itemgetter(*results) if results else lambda arrays: None,
        workspace=names.index("workspace") if "workspace" in names else None,
    )
    made = tuple(
        (n, array.shape, array.dtype) for n, array in call.arrays.items() if n not in given
    )
    written = {name for name in array_names if is_written(declared[name], given)}
    hazards = tuple(_hazards({name: call.arrays[name] for name in array_names}, written))
    return form, made, hazards, _start(definition, call, catalog, device)


def _hazards(arrays: Mapping[str, Array], written: Collection[str]) -> Iterator[Hazard]:
    spans = [
        (place, name in written, *span(array))
        for place, (name, array) in enumerate(arrays.items())
        if written and 0 not in array.shape
    ]
    for (a, writes_a, a_begin, a_end), (b, writes_b, b_begin, b_end) in combinations(spans, 2):
        if writes_a or writes_b:
            yield a, b, a_begin - b_end, a_end - b_begin


def _start(definition: Definition, call: Call, catalog: Catalog, device: int) -> Start | None:
    axes = definition.variant(call)
    if axes is None:
        return None
    axes = {name: fixed(value) for name, value in axes.items()}
    variant, trace_line = catalog._variant(definition.name, axes, device)
    facts = {name: kernel.facts for name, kernel in variant.kernels.items()}
    launch = definition.plan(call, facts, device_info(device).sm_count)

    place_of = list(call.arrays).index
    pointers = {p: place_of(name) for p, name in launch.pointers.items() if name in call.arrays}
    # Most parameters serve arguments that a call lacks, and those need no packing.
    constants = {p: value for p, value in launch.values.items() if not _is_zero(value)}
    others = {*launch.pointers, *launch.values, *launch.tensor_maps} - {*pointers, *constants}
    prepared = variant.kernels[launch.kernel]._prepare(device, pointers, constants, others)
    info = prepared.info
    maps = tuple(
        (span_of(info, parameter), _encoded_maps(call, tiling, device), place_of(tiling.array))
        for parameter, tiling in launch.tensor_maps.items()
        if tiling is not None
    )
    scratch_bytes = _scratch_bytes(call, launch)
    packed = untraced(prepared.pack)(tuple(constants[p] for p in prepared.constants))
    grid = checked_extents(launch.grid if isinstance(launch.grid, tuple) else (launch.grid,), info)
    return prepared, trace_line, grid, scratch_bytes, packed, maps


def _encoded_maps(call: Call, tiling: Tiling, device: int) -> EncodedMaps:
    name, shape, byte_strides, box, swizzle = tiling
    maps_of = tiler(device, call.arrays[name].dtype, (*map(fixed, box),), fixed(swizzle))
    return untraced(maps_of)(*shape, *byte_strides)


def _is_zero(value: object) -> bool:
    """In all its bits, unlike -0.0, and in every call that shares a recording."""
    return isinstance(value, int) and value == 0


def _scratch_bytes(call: Call, launch: Launch) -> int:
    """What to clear of the caller's workspace, or else what to ask of our own scratch memory."""
    needed = launch.scratch_bytes
    if "workspace" not in call.arrays:
        small, large = SCRATCH_SIZES
        return where(needed > small, large, where(needed > 0, small, 0))
    if needed > (size := call.sizes["workspace_bytes"]):
        raise ArgumentError(
            f"workspace has {size} bytes, and this call needs {needed}; "
            "cubinet.workspace_bytes() is enough for any"
        )
    return needed
