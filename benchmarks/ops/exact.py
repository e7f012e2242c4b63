"""The benchmark cases' right answers, in float64 on the device that holds the inputs."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch

_CHUNK = 128  # tokens of a scan, or queries of a prompt, that are taken at once


def attention(arguments: Mapping[str, Any]) -> torch.Tensor:
    """For the arguments of `decode_attention` that the cases use. Their beams need no
    indirection, because each one's row of the page table also names the shared context."""
    lengths = arguments["seq_lens"].tolist()
    return torch.stack([_attend(arguments, row, length) for row, length in enumerate(lengths)])


def prefill(arguments: Mapping[str, Any]) -> torch.Tensor:
    """For the arguments of `prefill_attention` that the cases use."""
    q, blocks = arguments["q"], []
    for row, (first, end) in enumerate(pairwise(arguments["cu_q_lens"].tolist())):
        k, v = (_keys_or_values(arguments, name, row) for name in "kv")
        tokens, window = torch.arange(len(k), device=q.device), arguments["window"] or len(k)
        for start in range(first, end, _CHUNK):
            rows = q[start : min(start + _CHUNK, end)].double()
            position = len(k) - (end - start)
            seen = slice(None)
            if arguments["causal"]:
                seen = slice(max(position + 1 - window, 0), position + len(rows))
            age = tokens[position : position + len(rows), None] - tokens[seen]
            hidden = ((age < 0) | (age >= window)) & arguments["causal"]
            options = arguments["softcap"], arguments.get("sinks")
            blocks.append(_masked_attention(rows, k[seen], v[seen], hidden, *options))
    return torch.cat(blocks)


def latent_attention(arguments: Mapping[str, Any]) -> torch.Tensor:
    """For the arguments of `latent_attention` that the cases use."""
    q = torch.cat([arguments["q_latent"], arguments["q_rope"]], -1).double()
    q *= arguments["scale"] * q.shape[-1] ** 0.5  # in place of the usual scale
    caches, results = (arguments["latent_cache"], arguments["rope_cache"]), []
    for row, queries in enumerate(q):
        if "token_indices" in arguments:  # of the sequence's one query
            pages = torch.arange(len(caches[0]), device=q.device)
            tokens = arguments["token_indices"][row].long()
        else:
            pages = arguments["page_table"][row]
            tokens = torch.arange(int(arguments["seq_lens"][row]), device=q.device)
        latents, ropes = (_gather(cache, pages, tokens)[:, None] for cache in caches)
        hidden = q.new_ones((len(queries), len(tokens)), dtype=torch.bool)
        hidden.triu_(len(tokens) - len(queries) + 1)
        results.append(_masked_attention(queries, torch.cat([latents, ropes], -1), latents, hidden))
    return torch.stack(results)


def scan(arguments: Mapping[str, Any], states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and the final states, for the arguments of `chunk_scan` that the cases use.

    A chunk at a time, as masked products, because token by token would take minutes.
    """
    x, groups = arguments["x"], arguments["B"].shape[2]
    a, skip, bias = (arguments[name].double() for name in ("A", "D", "dt_bias"))
    out = torch.empty_like(x, dtype=torch.float64)
    state = states.double().unflatten(1, (groups, -1))

    def by_group(array: torch.Tensor) -> torch.Tensor:
        """From [batch, tokens, heads, ...] to [batch, groups, heads of a group, tokens, ...]."""
        return array.double().movedim(1, 2).unflatten(1, (groups, -1))

    for start in range(0, x.shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        raw = arguments["dt"][:, chunk].double() + bias
        delta = torch.logaddexp(raw, torch.zeros_like(raw))
        inputs = by_group(delta[..., None] * x[:, chunk])
        b, c = (by_group(arguments[name][:, chunk]) for name in "BC")
        sums = by_group((delta * a).cumsum(1))[..., None]
        mask = (sums - sums.mT).clamp(max=0).exp().tril()
        y = (c @ b.mT * mask) @ inputs + sums.exp() * (c @ state.mT)
        out[:, chunk] = y.flatten(1, 2).movedim(2, 1) + skip[:, None] * x[:, chunk]
        total = sums[..., -1:, :]
        state = total.exp() * state + ((total - sums).exp() * inputs).mT @ b
    return out, state.flatten(1, 2)


def convolution(arguments: Mapping[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The result and each sequence's new state, for the arguments that the cases of `causal_conv`
    and `causal_conv_step` use. Either way a state is filled, and its newest inputs come last."""
    x, taps = arguments["x"], arguments["weight"].double().T
    states = arguments["states"][arguments["state_slots"].long()].double().mT
    if "cu_seq_lens" in arguments:
        sequences = x.split(arguments["cu_seq_lens"].diff().tolist())
    else:
        sequences = x.view(len(x), -1, x.shape[-1]).unbind()
    firsts = (arguments["accepted"] - 1).tolist() if "accepted" in arguments else [0] * len(states)
    results, finals = [], []
    for tokens, state, first in zip(sequences, states, firsts, strict=True):
        inputs = torch.cat([state[first : first + len(taps) - 1], tokens.double()])
        y = arguments["bias"].double().repeat(len(tokens), 1)
        for k, tap in enumerate(taps):
            y += tap * inputs[k : k + len(tokens)]
        results.append(y * y.sigmoid())
        finals.append(inputs[-len(state) :].T)
    return torch.cat(results).view(x.shape), torch.stack(finals)


def worst_token_error(result: torch.Tensor, reference: torch.Tensor) -> float:
    """The largest ‖result − reference‖ / ‖reference‖ of a token, all its heads together."""
    distances = (result.double() - reference).flatten(2).norm(dim=2)
    return float((distances / reference.flatten(2).norm(dim=2)).max())


def _attend(arguments: Mapping[str, Any], row: int, length: int) -> torch.Tensor:
    q = arguments["q"][row].double()
    q_len = len(q)
    window = arguments["window"] or length
    tokens = torch.arange(max(length - (q_len - 1) - window, 0), length, device=q.device)
    sees = _drafts_seen(arguments, row)
    positions = length - q_len - 1 + sees.sum(1)
    pages = arguments["page_table"][row]
    k, v = (_gather(arguments[name], pages, tokens) for name in ("k_cache", "v_cache"))
    if "new_k" in arguments:
        cos, sin = (arguments[name][positions, None].double() for name in ("rope_cos", "rope_sin"))
        stored_as = arguments["k_cache"].dtype
        q = _rotate(q, cos, sin)
        k[-q_len:] = _rotate(arguments["new_k"][row], cos, sin).float().to(stored_as).float()
        v[-q_len:] = arguments["new_v"][row].to(stored_as).float()

    hidden = positions[:, None] - torch.cat([tokens[:-q_len], positions]) >= window
    hidden[:, -q_len:] |= ~sees
    return _masked_attention(q, k, v, hidden)


def _drafts_seen(arguments: Mapping[str, Any], row: int) -> torch.Tensor:
    """[i, j]: whether draft i sees draft j. Each sees itself."""
    drafts = torch.arange(arguments["q"].shape[1], device=arguments["q"].device)
    if "draft_mask" not in arguments:
        return drafts[:, None] >= drafts
    return (arguments["draft_mask"][row][:, drafts // 32] >> drafts % 32 & 1).bool()


def _masked_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    hidden: torch.Tensor,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Of one sequence. `hidden` is [query, token]."""
    kv_heads, dim = k.shape[1:]
    logits = torch.einsum("qhgd,thd->hgqt", q.unflatten(1, (kv_heads, -1)) * dim**-0.5, k)
    if softcap:
        logits = softcap * (logits / softcap).tanh()
    weights = logits.masked_fill_(hidden, -torch.inf).softmax(-1)
    if sinks is not None:
        weights *= (logits.logsumexp(-1, keepdim=True) - sinks.view(kv_heads, -1, 1, 1)).sigmoid()
    return torch.einsum("hgqt,thd->qhgd", weights, v).flatten(1, 2)


def _keys_or_values(arguments: Mapping[str, Any], name: str, row: int) -> torch.Tensor:
    """All of one sequence's, from pages or packed."""
    if "page_table" not in arguments:
        first, end = arguments["cu_kv_lens"][row : row + 2].tolist()
        return arguments[name][first:end].float().double()
    tokens = torch.arange(int(arguments["seq_lens"][row]), device=arguments[name].device)
    return _gather(arguments[name], arguments["page_table"][row], tokens)


def _gather(cache: torch.Tensor, pages: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    page_size = cache.shape[1]
    # As bytes, because not every PyTorch can index e4m3.
    rows = cache.view(torch.uint8)[pages[tokens // page_size].long(), tokens % page_size]
    return rows.view(cache.dtype).float().double()


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.double().chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)
