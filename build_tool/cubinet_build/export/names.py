"""Names and text on their way into C. Nothing that a user wrote gets there unchecked."""

import re
from collections.abc import Collection

from ..errors import BuildError

# Of C and C++, and the lower-case macros of their compilers and headers.
_KEYWORDS = """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char16_t
    char32_t char8_t class co_await co_return co_yield compl complex concept const const_cast
    consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum
    errno explicit export extern false float for friend goto if inline int int64_t linux long
    mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed size_t sizeof static
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw
    true try typedef typeid typename typeof union unix unsigned using virtual void volatile wchar_t
    while xor xor_eq
"""
_IDENTIFIER = re.compile(r"[a-z](_?[a-z0-9]){0,62}")  # capitals are for macros and for the driver


def checked_name(name: object, what: str, taken: Collection[str] = ()) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise BuildError(
            f"{name!r} cannot name {what}: use up to 63 lower-case letters and digits, with single "
            "underscores between them, and start with a letter"
        )
    if name in _KEYWORDS.split():
        raise BuildError(f"{name!r} cannot name {what}: it has a meaning in C or C++")
    if name in taken:
        raise BuildError(f"{name!r} cannot name {what}: it is taken")
    return name


def unused_name(name: str, taken: Collection[str]) -> str:
    """For a kernel's parameter, whose name the user of an export does not choose."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    while name in taken or name in _KEYWORDS.split():
        name += "_"
    return name


def string_literal(text: str) -> str:
    def spelt(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"

    return f'"{"".join(map(spelt, text.encode()))}"'


def comment_text(text: object) -> str:
    """One line that cannot end a comment."""
    return re.sub(r"[^ -~]|[\\?]|(?<=\*)/|/(?=\*)", "_", str(text))
