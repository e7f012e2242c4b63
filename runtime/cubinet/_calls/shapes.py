"""Matching arrays' shapes with their declarations, which gives the named dimensions their sizes.

torch.compile traces this too, so it keeps to plain loops over tuples.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from .._errors import ArgumentError
from .declaration import Input

LEADING = "..."  # among the sizes: the first array's leading axes, as a tuple


def alternatives(declared: Input, given: Container[str]) -> list[str]:
    for name, shapes in declared.shapes_with.items():
        if name in given:
            return shapes.split("|")
    return declared.shapes.split("|")


def expand(pattern: str, sizes: Mapping[str, Any]) -> list[Any]:
    """A size for each axis, or its name where that has none yet."""
    axes: list[Any] = []
    for word in pattern.replace("(", "").replace(")", "").split():
        name = _dimension(word)
        if word == LEADING:
            axes.extend(sizes[LEADING])
        elif name in sizes:
            axes.append(sizes[name] if name == word else sizes[name] + int(word[-2:]))
        else:
            axes.append(int(word) if word.isdigit() else word)
    return axes


def match(
    name: str,
    shape: Sequence[Any],
    patterns: Sequence[str],
    sizes: dict[str, Any],
    sources: dict[str, str],
) -> list[Any]:
    """Returns the axes as `expand` gave them. Each that had only a name now has a size in `sizes`,
    and this array as its source."""
    for pattern in patterns:
        axes = expand(pattern, sizes)
        if len(axes) == len(shape) and all(map(_fits, axes, shape)):
            for axis, size in zip(axes, shape, strict=True):
                if isinstance(axis, str):
                    dimension = axis.removesuffix("+1")
                    sizes[dimension] = size if dimension == axis else size - 1
                    sources[dimension] = name
            if "(" in pattern:
                sizes[LEADING] = tuple(shape[: len(pattern.split(")")[0].split())])
                sources[LEADING] = name
            return axes
    wanted = " or ".join(f"[{', '.join(map(str, expand(each, sizes)))}]" for each in patterns)
    words = [_dimension(word) for each in patterns for word in each.split()]
    others = " and ".join(sorted({sources[word] for word in words if word in sources}))
    reason = f", which would go with {others}" if others else ""
    raise ArgumentError(f"{name} has shape {list(shape)}, not {wanted}{reason}")


def _dimension(word: str) -> str:
    return word.removesuffix("+1").removesuffix("-1")


def _fits(axis: Any, size: Any) -> bool:
    if isinstance(axis, str):
        return bool(size > 0) if axis.endswith("+1") else True
    return bool(axis == size)
