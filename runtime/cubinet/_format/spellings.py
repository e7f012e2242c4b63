"""The ways in which people write one axis value."""

import re
from collections.abc import Mapping

AxisValue = int | str | bool

_SYNONYMS = {
    "fp16": ("float16", "f16", "half"),
    "bf16": ("bfloat16",),
    "fp32": ("float32", "f32", "float"),
    "fp64": ("float64", "f64", "double"),
    "fp8_e4m3": ("fp8", "e4m3", "fp8e4m3", "fp8_e4m3fn", "float8_e4m3", "float8_e4m3fn"),
    **{f"int{bits}": (f"i{bits}",) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"u{bits}",) for bits in (8, 16, 32, 64)},
}
_CANONICAL: dict[str, AxisValue] = {
    "true": True,
    "false": False,
    **{synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms},
}
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def canonical_value(value: object) -> AxisValue:
    """One form for all spellings: "128" is 128; "BF16" and torch.bfloat16 are "bf16"."""
    text = value.__name__ if isinstance(value, type) else str(value)
    text = text.strip().lower().removeprefix("torch.")
    if _INTEGER.fullmatch(text):
        return int(text)
    text = text.replace("-", "_")
    return _CANONICAL.get(text, text)


def value_key(value: object) -> str:
    """The same for all spellings of a value. It is text, because True and 1 are one key."""
    return repr(canonical_value(value))


def same_value(one: object, other: object) -> bool:
    return value_key(one) == value_key(other)


def format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_axes(axes: Mapping[str, object]) -> str:
    """Axes as `--add` takes them: "head_dim=128,dtype=bf16"."""
    return ",".join(f"{name}={format_value(value)}" for name, value in axes.items())


def version_text(version: int) -> str:
    """A driver's CUDA version: 12080, as cuDriverGetVersion counts, is "12.8"."""
    return f"{version // 1000}.{version % 1000 // 10}"
