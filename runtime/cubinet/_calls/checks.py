"""The checks that follow from a declaration. Each refusal names the argument."""

from collections.abc import Collection, Mapping
from typing import Any

from .._arrays.interchange import ITEM_BYTES, Layout, dense_strides
from .._errors import ArgumentError
from . import shapes
from .call import Array, Call
from .declaration import POSITIVE, Argument, Input, Memory, Option, Result, Updated
from .overlap import overlaps_itself
from .tracing import fixed, where


def checked_option(name: str, declared: Argument, value: Any) -> Any:
    option = declared if isinstance(declared, Option) else POSITIVE
    if value is None and option.torch_type.endswith("?"):
        return None
    if not option.is_valid(value):
        raise ArgumentError(f"{name} must be {option.wanted}, not {value!r}")
    return option.convert(value)


def check_combination(declared: Mapping[str, Argument], given: Collection[str]) -> None:
    for name, argument in declared.items():
        if name in given:
            for needed in argument.needs:
                if needed not in given:
                    raise ArgumentError(f"{name} needs {needed} as well")
            for other in argument.excludes:
                if other in given:
                    raise ArgumentError(f"{name} cannot be combined with {other}")


def is_written(declared: Input, given: Collection[str]) -> bool:
    return isinstance(declared, Updated) or declared.written_with in given


def is_made(declared: Argument, given: Collection[str]) -> bool:
    """Whether a call makes this array, if the caller brings none."""
    return isinstance(declared, Result) and declared.made_with in (None, *given)


def memory_of(declared: Input, rank: int, sizes: Mapping[str, Any]) -> Memory:
    """What is asked of an array with so many axes."""
    for pattern in declared.shapes.split("|") if declared.memory_along else ():
        if len(shapes.expand(pattern, sizes)) == rank:
            return declared.memory_along.get(pattern.split()[-1], declared.memory)
    return declared.memory


def alignment(memory: Memory, dtype: str) -> int:
    """In bytes."""
    return max(memory.aligned_bytes, memory.aligned_items * ITEM_BYTES[dtype])


def check_arrays(
    declared: Mapping[str, Input],
    varying: Collection[str],
    layouts: Mapping[str, Layout],
    options: Mapping[str, Any],
    given: Collection[str],
) -> Call:
    """The call's arrays are those of `layouts`, in that order, and then the results to be made."""
    arrays: dict[str, Array] = {}
    sizes: dict[str, Any] = {}
    sources: dict[str, str] = {}
    first, (_, _, _, first_device, _) = next(iter(layouts.items()))
    for name, (shape, strides, dtype, device, is_read_only) in layouts.items():
        dtypes = _dtypes(declared[name], arrays)
        if dtype not in dtypes:
            raise ArgumentError(f"{name} has dtype {dtype}, not {' or '.join(dtypes)}")
        patterns = shapes.alternatives(declared[name], given)
        axes = shapes.match(name, shape, patterns, sizes, sources)
        for size in sizes.keys() - {shapes.LEADING, *varying}:
            sizes[size] = fixed(sizes[size])
        # The sizes of the whole call, so that what is worked out from one is not worked out again.
        shape = tuple(
            sizes.get(axis, size) if isinstance(axis, str) else axis
            for axis, size in zip(axes, shape, strict=True)
        )
        arrays[name] = _array(shape, strides, dtype)
        if device != first_device:
            raise ArgumentError(
                f"{name} is on device {device}, but {first} is on device {first_device}"
            )
        if is_written(declared[name], given) and is_read_only:
            raise ArgumentError(f"{name} is written, so it cannot be a read-only array")
        memory = memory_of(declared[name], len(shape), sizes)
        _check_strides(name, memory, arrays[name], is_written(declared[name], given))
        if memory.contiguous and shape:  # so that nothing is worked out from it
            arrays[name] = _array(shape, (*strides[:-1], 1), dtype)

    for name, result in declared.items():
        if name not in arrays and is_made(result, given):
            shape = tuple(shapes.expand(shapes.alternatives(result, given)[0], sizes))
            arrays[name] = _array(shape, dense_strides(shape), _dtypes(result, arrays)[0])
    return Call(arrays, sizes, options)


def _dtypes(declared: Input, arrays: Mapping[str, Array]) -> list[str]:
    return [arrays[each].dtype if each in arrays else each for each in declared.dtypes]


def _array(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> Array:
    used = tuple(where(size > 1, stride, 0) for size, stride in zip(shape, strides, strict=True))
    return Array(shape, used, dtype)


def _check_strides(name: str, memory: Memory, array: Array, written: bool) -> None:
    shape, strides, dtype = array
    if 0 in shape or not shape:
        return
    least = alignment(memory, dtype)
    if memory.contiguous and strides[-1] != where(shape[-1] > 1, 1, 0):
        raise ArgumentError(f"{name} must be contiguous in its last axis, not strided {strides}")
    items = least // ITEM_BYTES[dtype]
    if items > 1 and any(stride % items for stride in strides[:-1]):
        raise ArgumentError(
            f"{name} has strides {strides}; they must be multiples of {least} bytes"
        )
    if memory.forward and any(stride < 0 for stride in strides):
        raise ArgumentError(f"{name} cannot have a negative stride: {strides}")
    if written and overlaps_itself(shape, strides):
        raise ArgumentError(
            f"{name} is written, so its elements cannot share memory, as with strides {strides}"
        )
