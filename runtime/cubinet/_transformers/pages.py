"""Hidden tokens, as the kernels understand them.

Lengths and starts cannot express a mask with gaps, as after right padding, and to look for gaps
would make the host wait. So the cache is seen as pages of one token, and the mask becomes a page
table, in which a negative id hides a token.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Visible(NamedTuple):
    page_table: Tensor
    seq_lens: Tensor
    seq_starts: Tensor


def find_visible(sees: Tensor, key_shape: torch.Size) -> Visible:
    """`sees` is boolean, and broadcasts to [batch, tokens]."""
    batch, heads, tokens, _ = key_shape
    sees = sees.expand(batch, tokens)
    pitch = heads * tokens
    # The constants are views of one range, since each kernel costs an eager step 15 µs.
    numbers = torch.arange(-1, batch * pitch + 1, dtype=torch.int32, device=sees.device)
    hidden, slots, ends = numbers[0], numbers[1 : tokens + 1], numbers[2 : tokens + 2]
    pages = numbers[1:-1].view(batch, pitch)[:, :tokens]
    # The bounds only save time: the kernel skips padding, and the empty part of a static cache.
    return Visible(
        page_table=torch.where(sees, pages, hidden).contiguous(),
        seq_lens=(ends * sees).amax(1),
        seq_starts=torch.where(sees, slots, ends[-1]).amin(1),
    )


def as_pages(cache: Tensor) -> Tensor:
    """Page b × heads × tokens + t is token t of sequence b. No table names the pages in between."""
    batch, heads, tokens, dim = cache.shape
    shape = ((batch - 1) * heads + 1) * tokens, 1, heads, dim
    return cache.contiguous().as_strided(shape, (dim, dim, tokens * dim, 1))
