"""The rotary embedding of queries and keys, in three kernels each where transformers has five.

transformers makes a copy with swapped halves by `cat`. Here each half is added to in place. Where
only the first part of a head turns, a plain copy takes the place of a second `cat`.
"""

import torch
from torch import Tensor

from .rebinding import Function


def rotate(
    general: Function, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor]:
    """`q` and `k` are [batch, heads, tokens, dim], and `cos` and `sin` [batch, tokens, turned].

    `general` is transformers' function, which also promotes types and has gradients.
    """
    is_plain = q.dtype == k.dtype == cos.dtype == sin.dtype and not torch.is_grad_enabled()
    if torch.compiler.is_compiling() or not is_plain:
        rotated: tuple[Tensor, Tensor] = general(q, k, cos, sin)
        return rotated
    halves = (sin.shape[2] // 2,) * 2
    factors = cos.unsqueeze(1), *sin.unsqueeze(1).split_with_sizes(halves, 3)
    return _rotated(q, halves, *factors), _rotated(k, halves, *factors)


def _rotated(
    x: Tensor, halves: tuple[int, ...], cos: Tensor, first_sin: Tensor, second_sin: Tensor
) -> Tensor:
    if (turned := cos.shape[3]) == x.shape[3]:
        out = part = x * cos
    else:
        out = x.clone()
        x, part = x[..., :turned], out[..., :turned].mul_(cos)
    first, second = x.split_with_sizes(halves, 3)
    new_first, new_second = part.split_with_sizes(halves, 3)
    new_first.addcmul_(second, first_sin, value=-1)
    new_second.addcmul_(first, second_sin)
    return out
