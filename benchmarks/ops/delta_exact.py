"""The gated delta rule's right answers, in float64 on the device that holds the inputs."""

from itertools import pairwise

import torch
from torch import Tensor

from .arena import Tensors


def scan(arguments: Tensors) -> tuple[Tensor, Tensor]:
    """The result and the final states, for the packed sequences that the cases have."""
    inputs, states = _inputs(arguments), arguments["initial_states"].double()
    spans = pairwise(arguments["cu_seq_lens"].tolist())
    results = [
        _advance(state, *(array[start:end] for array in inputs))
        for state, (start, end) in zip(states, spans, strict=True)
    ]
    return torch.cat(results), states


def step(arguments: Tensors) -> tuple[Tensor, Tensor]:
    """The result, and the state after each token: both start with [batch, tokens]."""
    slots = arguments["state_slots"].long().view(len(arguments["q"]), -1)
    columns = arguments["accepted"].long() - 1 if "accepted" in arguments else 0
    state = arguments["states"][slots[torch.arange(len(slots)), columns]].double()
    inputs = [array.reshape(*slots.shape, *array.shape[-2:]) for array in _inputs(arguments)]
    results, states = [], []
    for t in range(slots.shape[1]):
        token = (array[:, t].flatten(0, 1)[None] for array in inputs)
        results.append(_advance(state.flatten(0, 1), *token).view(state.shape[:-1]))
        states.append(state.clone())
    return torch.stack(results, 1), torch.stack(states, 1)


def gates(arguments: Tensors) -> tuple[Tensor, Tensor]:
    """The log decay and β, with as many axes as v."""
    heads = arguments["v"].shape[-2]
    g = arguments["g"].double().view(*arguments["v"].shape[:-1], -1)
    if "A_log" in arguments:
        rate, bias = (arguments[name].double().view(heads, -1) for name in ("A_log", "dt_bias"))
        g = -rate.exp() * torch.logaddexp(g + bias, torch.zeros_like(g))
    beta = arguments["beta"].double()[..., None]
    return g, beta.sigmoid() if arguments.get("beta_sigmoid") else beta


def _inputs(arguments: Tensors) -> tuple[Tensor, ...]:
    """q with its scale, k, v, the decay and β, each [..., value_heads, values]."""
    v = arguments["v"].double()
    q, k = (arguments[name].double() for name in "qk")
    if arguments.get("normalize_qk"):
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[-2] // x.shape[-2], -2) for x in (q, k))
    log_decay, beta = gates(arguments)
    return q * q.shape[-1] ** -0.5, k, v, log_decay.exp(), beta


def _advance(state: Tensor, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
    """Token by token and in place. `state` is [heads, value_dim, key_dim]."""
    out = torch.empty_like(v)[..., None]
    columns = q[..., None], k[..., None], v[..., None], out
    rows = decay[:, :, None], (beta * k)[:, :, None]
    for query, key, value, result, kept, written in zip(*columns, *rows, strict=True):
        state.mul_(kept).addcmul_(value.baddbmm(state, key, alpha=-1), written)
        torch.bmm(state, query, out=result)
    return out[..., 0]
