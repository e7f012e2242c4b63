"""Cuts by the number of chunks, so that most new lengths need not be cut anew."""

from collections.abc import Callable

from .ranges import Batch, Ranges, choose_ranges

_MOST_CUTS = 4096


def remembering_chooser() -> Callable[[Batch], Ranges]:
    """Gives what `choose_ranges` gives, for one recording of a plan. It takes no symbols.

    A cut within sequences falls between chunks, so it serves any batch of as many chunks. Others
    count tokens, and so does the choice of an invariant one.
    """
    cuts: dict[object, Ranges] = {}

    def choose(batch: Batch) -> Ranges:
        key = -(-batch.tokens // batch.chunk_tokens), batch[1:]
        if (ranges := cuts.get(key)) is None:
            ranges = choose_ranges(batch)
            if ranges.boundaries and not batch.is_invariant:
                if len(cuts) >= _MOST_CUTS:
                    cuts.clear()
                cuts[key] = ranges
        return ranges

    return choose
