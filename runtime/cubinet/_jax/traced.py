"""A call under `jax.jit` or another transformation: it is checked now, and launched by XLA."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import jax
from jax.custom_batching import sequential_vmap
from jax.extend.core import get_opaque_trace_state

from .._arrays.interchange import Layout, dense_strides
from .._arrays.kinds import LONG_NAMES, DtypeNames
from .._calls.call import Call
from .._calls.checks import checked_option
from .._calls.definition import Definition
from .._calls.lookup import sort_arguments
from .._calls.operation import Operation
from .._calls.plan import checked_call
from .._errors import ArgumentError, KernelNotFound
from .._loader.catalog import Catalog, default_catalog
from . import custom_call

_DTYPE_NAMES = DtypeNames()

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def is_tracing(arrays: Iterable[jax.Array]) -> bool:
    """A traced function may also call with just the arrays that it closes over."""
    has_tracers = any(isinstance(array, jax.core.Tracer) for array in arrays)
    return has_tracers or bool(get_opaque_trace_state() != _NO_TRACE)


def call(
    operation: Operation,
    arguments: dict[str, Any],
    arrays: Mapping[str, jax.Array],
    updated: Mapping[str, str],
) -> tuple[jax.Array, ...]:
    """The results, and then the updated arrays, which XLA keeps in their operands' memory."""
    definition, catalog = operation._definition, arguments["catalog"]
    checked = _checked(definition, arguments, arrays)
    operands = [name for name in arrays if updated.get(name, name) == name]
    made = [name for name in checked.arrays if name not in arrays]
    aliased = [name for name in operands if name in updated]
    results = [*made, *aliased]

    # An updated array is reached through its result.
    place_of = {name: place for place, name in enumerate([*operands, *results])}
    places = {name: place_of[updated.get(name, name)] for name in checked.arrays}
    sources = {name: operands.index(name) for name in aliased}
    description = custom_call.describe(operation.name, checked, places, sources, catalog)
    _load_variant(definition, checked, catalog)

    launch = jax.ffi.ffi_call(
        custom_call.TARGET,
        [
            jax.ShapeDtypeStruct(shape, LONG_NAMES[dtype])
            for shape, _, dtype in (checked.arrays[name] for name in results)
        ],
        input_output_aliases={sources[name]: results.index(name) for name in aliased},
    )

    def forward(*operands: jax.Array) -> list[jax.Array]:
        return _varying_as(operands, _fenced(launch(*_fenced(operands), call=description)))

    def no_derivative(*_: object) -> NoReturn:
        raise ArgumentError(
            f"{operation.name} cannot be differentiated, because cubinet has no backward pass: "
            "apply jax.lax.stop_gradient to its arguments"
        )

    # The loop that ffi_call has for vmap would slice inside the fences.
    function = jax.custom_jvp(sequential_vmap(forward))
    function.defjvp(no_derivative)
    values = dict(zip(results, function(*(arrays[name] for name in operands)), strict=True))
    return tuple(values[name] for name in (*made, *updated.values()))


def _checked(
    definition: Definition, arguments: Mapping[str, Any], arrays: Mapping[str, jax.Array]
) -> Call:
    """All the checks that need neither addresses nor a GPU."""
    declared = definition.arguments
    _, option_names = sort_arguments(definition, [arguments[name] for name in declared])
    options = {name: checked_option(name, declared[name], arguments[name]) for name in option_names}
    layouts = {name: _layout(array, name) for name, array in arrays.items()}
    return checked_call(definition, layouts, options)[0]


def _layout(array: jax.Array, name: str) -> Layout:
    """`ffi_call` has XLA make every operand row-major."""
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise ArgumentError(f"{name} must have fixed sizes, not the symbolic {array.shape}")
    return array.shape, dense_strides(array.shape), _DTYPE_NAMES[array.dtype], 0, False


def _load_variant(definition: Definition, checked: Call, catalog: Catalog | None) -> None:
    """Loads the call's variant on each GPU where it may run, or raises the miss if none has it.

    Loading may wait for a GPU. Inside a running program, that GPU might be in a collective, and
    waiting for another.
    """
    gpus, axes = _local_gpus(), definition.variant(checked)
    if not gpus or axes is None:
        return
    misses = []
    for gpu in gpus:
        try:
            variant, _ = (catalog or default_catalog())._variant(definition.name, axes, gpu)
        except KernelNotFound as miss:
            misses.append(miss)
        else:
            for kernel in variant.kernels.values():
                kernel._preload(gpu)
    if len(misses) == len(gpus):
        raise misses[0]


def _local_gpus() -> list[int]:
    """Their CUDA ordinals. There may be none, as when a program is only exported."""
    return [d.local_hardware_id for d in jax.local_devices() if d.platform in ("gpu", "cuda")]


def _fenced(arrays: Iterable[jax.Array]) -> list[jax.Array]:
    """Keeps XLA from fusing the call with slices that it reads, or that its results are put into.

    A fused call gets addresses inside the whole arrays, which may be misaligned, overlap, or part
    an updated array from its operand. XLA may also run it twice, on a copy of the caches. Each
    array has its own barrier, because the fusion can look through that of a tuple.
    """
    return [jax.lax.optimization_barrier(array) for array in arrays]


def _varying_as(operands: Iterable[jax.Array], results: Iterable[jax.Array]) -> list[jax.Array]:
    """Under `shard_map`, the results differ along each mesh axis along which an operand does."""
    axes = {axis for operand in operands for axis in jax.typeof(operand).manual_axis_type.varying}
    in_order = tuple(sorted(axes, key=str))
    return [jax.lax.pcast(each, in_order, to="varying") if axes else each for each in results]
