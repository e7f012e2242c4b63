"""Random PyTorch inputs, and float64 results that owe nothing to the adapters' translations."""

import pytest

from .emulation import scan_reference

torch = pytest.importorskip("torch")

Q_HEADS, KV_HEADS, DIM, PAGE = 32, 8, 128, 16
LATENT, ROPE = 512, 64
HEADS, GROUPS, HEAD_DIM, STATE = 4, 2, 64, 128
CHANNELS, WIDTH = 72, 4

on_the_host = pytest.mark.parametrize("device", ["cpu"])
on_the_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])


class Maker:
    """The same values on every device."""

    def __init__(self, device):
        self.device = device
        self.generator = torch.Generator().manual_seed(0)

    def normal(self, *shape, dtype=torch.bfloat16):
        return torch.randn(shape, generator=self.generator).to(dtype).to(self.device)

    def integers(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def table(self, batch, width):
        pages = torch.randperm(batch * width, generator=self.generator, dtype=torch.int32)
        return pages.view(batch, width).to(self.device)

    def conv(self, *tokens):
        """The arguments that the convolution and its step share."""
        filters = {"weight": self.normal(CHANNELS, WIDTH), "bias": self.normal(CHANNELS)}
        return {"x": self.normal(*tokens, CHANNELS), **filters, "activation": "silu"}

    def mamba(self, *tokens):
        """The arguments that the scan and the step share. A state lasts for tens of tokens."""
        return {
            "x": self.normal(*tokens, HEADS, HEAD_DIM),
            "dt": self.normal(*tokens, HEADS),
            "A": -torch.linspace(0.1, 1, HEADS, device=self.device),
            "B": self.normal(*tokens, GROUPS, STATE),
            "C": self.normal(*tokens, GROUPS, STATE),
            "D": self.normal(HEADS, dtype=torch.float32),
            "z": 1 + self.normal(*tokens, HEADS, HEAD_DIM),
            "dt_bias": torch.full((HEADS,), -3.0, device=self.device),
            "dt_softplus": True,
        }

    def delta(self, *tokens):
        """The arguments that the gated delta rule's scan and step share."""
        k = self.normal(*tokens, GROUPS, HEAD_DIM)
        return {
            "v": self.normal(*tokens, HEADS, HEAD_DIM),
            "q": k + self.normal(*k.shape),
            "k": k,
            "g": self.normal(*tokens, HEADS),
            "beta": self.normal(*tokens, HEADS),
            "A_log": torch.linspace(-4, -1, HEADS, device=self.device),
            "normalize_qk": True,
            "beta_sigmoid": True,
        }

    def delta_states(self, count):
        return 0.3 * self.normal(count, HEADS, HEAD_DIM, HEAD_DIM, dtype=torch.float32)

    def states(self, count):
        return 0.3 * self.normal(count, HEADS, HEAD_DIM, STATE, dtype=torch.float32)


def exact(tensor):
    return tensor.detach().cpu().double().clone()


def by_sequence(cache, table):
    """[batch, tokens, kv_heads, dim], in float64."""
    return exact(cache) if table is None else exact(cache)[table.cpu().long()].flatten(1, 2)


def attention(q, k, v, visible, *, scale=DIM**-0.5, softcap=None, sinks=None):
    """One sequence's output and LSE. `visible` is [query, token]; an empty row gives zeros."""
    k, v = (array.repeat_interleave(q.shape[1] // k.shape[1], 1) for array in (k, v))
    logits = torch.einsum("qhd,thd->qht", exact(q), k) * scale
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    logits = logits.masked_fill(~visible[:, None], -torch.inf)
    lse = logits.logsumexp(-1)
    if sinks is not None:
        lse = torch.logaddexp(lse, exact(sinks))
    weights = (logits - lse[..., None]).exp().masked_fill(~visible[:, None], 0)
    return torch.einsum("qht,thd->qhd", weights, v), lse


def band(queries, tokens, left=-1, right=0):
    """Which tokens the last `queries` ones see, `left` back and `right` ahead; -1 is no limit."""
    ahead = torch.arange(tokens) - torch.arange(tokens - queries, tokens)[:, None]
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


def recurrence(reference=scan_reference, **arguments):
    """A scan reference's results by name, for the core's arguments as tensors."""
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            arguments[name] = (exact(value) if value.is_floating_point() else value.cpu()).numpy()
    return {name: torch.from_numpy(r) for name, r in reference.expected(arguments).items()}


def assert_near(result, reference, tolerance=0.006):
    """For each token's result, or each head's state."""
    assert result.shape == reference.shape
    result, reference = exact(result).flatten(-2), exact(reference).flatten(-2)
    errors = (result - reference).norm(dim=-1) / reference.norm(dim=-1).clamp(min=1e-30)
    assert errors.max() <= tolerance


def assert_lse_near(result, reference):
    assert result.dtype == torch.float32
    torch.testing.assert_close(exact(result), reference, rtol=0, atol=0.01)
