"""The rotation of Qwen's queries and keys, which turns only the first part of each head.

transformers joins the turned part to the rest with `cat`, which is slow on such strided parts. Here
a plain copy of the whole is turned in place.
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
    factors = cos.unsqueeze(1), *sin.unsqueeze(1).chunk(2, 3)
    return _rotated(q, *factors), _rotated(k, *factors)


def _rotated(x: Tensor, cos: Tensor, first_sin: Tensor, second_sin: Tensor) -> Tensor:
    out, pairs = x.clone(), first_sin.shape[3]
    sizes = pairs, pairs, x.shape[3] - 2 * pairs
    first, second, _ = x.split_with_sizes(sizes, 3)
    new_first, new_second = out[..., : 2 * pairs].mul_(cos).chunk(2, 3)
    new_first.addcmul_(second, first_sin, value=-1)
    new_second.addcmul_(first, second_sin)
    return out
