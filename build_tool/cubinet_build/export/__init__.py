"""Calls, frozen as C. These are the words in which a description is written: docs/export.md."""

from cubinet.planning import Array, Tiles, ceil_div, maximum, minimum, where

from .description import Library, Real, Size

__all__ = ["Array", "Library", "Real", "Size", "Tiles", "ceil_div", "maximum", "minimum", "where"]
