"""A step's later layers repeat the first one's launch on their own tensors."""

import types

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch

from cubinet._transformers import decode
from cubinet._transformers.dispatch import attend
from cubinet._transformers.settings import Route
from tests.runtime.adapters.emulation import HostKind
from tests.support.generation.launches import VARIANTS

BATCH, TOKENS = 2, 9


class HostTensors(HostKind):
    def view(self, tensor, name):
        dtype = "fp16" if tensor.dtype == torch.half else str(tensor.dtype)[6:].replace("loat", "p")
        return tensor.data_ptr(), (tuple(tensor.shape), tensor.stride(), dtype, 0, False)

    def empty(self, like, shape, dtype, name, stream):
        tensor = like.new_empty(shape)
        return tensor, tensor.data_ptr()


@pytest.fixture
def launch(cubinet, driver, open_folder, build_variants, monkeypatch):
    """Runs a layer on the real runtime. Gives what the driver got, and whether views were made."""
    cubinet._arrays.kinds.KINDS[torch.Tensor] = HostTensors()
    folder = build_variants("sm_90a", {"decode_attention": VARIANTS["decode_attention"][:1]})
    route, calls = Route(open_folder(folder), "eager"), []
    monkeypatch.setattr(decode, "OPERATIONS", cubinet._calls.operation.OPERATIONS)
    monkeypatch.setattr(decode, "decode_attention", cubinet.decode_attention)
    whole_call = decode.attend
    monkeypatch.setattr(decode, "attend", lambda *given: calls.append(given) or whole_call(*given))

    def run(number, mask, arguments):
        calls.clear()
        layer = types.SimpleNamespace(layer_idx=number, _cubinet_route=route)
        out, _ = attend(layer, attention_mask=mask, **arguments)
        assert out.shape == (BATCH, 1, 6, 64)
        assert driver.launches[-1].arguments.pop("out") == out.data_ptr().to_bytes(8, "little")
        return driver.launches[-1], bool(calls)

    return run


def layer_arguments(**changes):
    query = torch.empty(BATCH, 1, 6, 64, dtype=torch.half).transpose(1, 2)
    key, value = (torch.empty(BATCH, 2, TOKENS, 64, dtype=torch.half) for _ in "kv")
    return {"query": query, "key": key, "value": value, "scaling": 0.1} | changes


@pytest.fixture
def mask():
    return torch.ones(BATCH, 1, 1, TOKENS, dtype=torch.bool)


@pytest.mark.parametrize("with_options", [False, True])
def test_the_driver_gets_the_same_bytes_as_from_a_whole_call(
    launch, mask, with_options, monkeypatch
):
    first, later = (
        layer_arguments(**{"softcap": 2.0, "s_aux": torch.ones(6)} if with_options else {})
        for _ in range(2)
    )
    launch(0, mask, first)
    repeated, was_whole = launch(1, mask, later)
    assert not was_whole
    # A layer without a number goes through the public function.
    monkeypatch.setattr(decode, "visible_tokens", lambda *_: mask._cubinet_visible[-1])
    assert launch(None, mask, later) == (repeated, True)


def test_each_layer_has_a_result_of_its_own():
    spares, query = [], layer_arguments()["query"]
    results = [decode._new_result(spares, query).fill_(n) for n in range(40)]
    assert all((out == n).all() for n, out in enumerate(results))


@pytest.mark.parametrize(
    "changes",
    [
        {"scaling": 0.2},
        {"softcap": 2.0},
        {"s_aux": torch.ones(6)},
        {"query": torch.empty(BATCH, 6, 1, 128, dtype=torch.half)[..., :64]},
        {"value": torch.empty(BATCH, TOKENS, 2, 64, dtype=torch.half).transpose(1, 2)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_layer_that_differs_makes_a_whole_call(launch, mask, changes):
    launch(0, mask, layer_arguments())
    assert launch(1, mask, layer_arguments(**changes))[1]


def test_a_cache_that_must_be_copied_has_no_shortcut(launch, mask):
    for number in range(2):
        key = torch.empty(BATCH, TOKENS, 2, 64, dtype=torch.half).transpose(1, 2)
        assert launch(number, mask, layer_arguments(key=key))[1]


def test_the_next_step_reads_the_mask_again(launch, mask):
    steps = [launch(number, mask, layer_arguments())[1] for number in (2, 3, 5, 2, 3)]
    assert steps == [True, False, False, True, False]
