"""The recurrent layers, on schedules that an engine seldom makes."""

import importlib
import math
import random
from types import SimpleNamespace

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

import torch
import triton.language as tl
from vllm.model_executor.custom_op import op_registry_oot
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.gdn.kimi_gdn_linear_attn import KimiGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.layers.mamba.short_conv import ShortConv

from cubinet import ArgumentError

from .layers import NAME, Runner, bind_cache, building, configured, relative_error

HIDDEN, DRAFTS, TOLERANCE = 64, 3, 0.03
KINDS = "mamba2", "qwen", "kimi", "short_conv"
THEIR_KERNELS = (
    "vllm.third_party.flash_linear_attention.ops.fused_recurrent",
    "vllm.models.kimi_k3.nvidia.ops.third_party.kda.fused_recurrent",
)
KDA = {"head_dim": 64, "num_heads": 8, "short_conv_kernel_size": 4}
FIELDS = {"hidden_size": HIDDEN, "hidden_act": "silu", "rms_norm_eps": 1e-6}
FIELDS |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_conv_kernel_dim": 4}
FIELDS |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_attn_config": KDA}
FIELDS |= {"conv_L_cache": 4, "conv_bias": True}


def make_layer(kind, config, device, **changes):
    """Names vLLM's class, as a model does. Qwen's is laid out as in Qwen3-Next."""
    fields = SimpleNamespace(**FIELDS | changes)
    configs = {"model_config": config.model_config, "cache_config": config.cache_config}
    with building(config, device):
        if kind == "mamba2":
            return MambaMixer2(HIDDEN, 128, 4, 256, True, False, 2, 4, **configs, prefix=NAME)
        if kind == "qwen":
            return QwenGatedDeltaNetAttention(fields, config, NAME, gqa_interleaved_layout=True)
        if kind == "kimi":
            return KimiGatedDeltaNetAttention(fields, config, NAME)
        return ShortConv(fields, HIDDEN, 0, **configs, prefix=NAME)


class Case:
    """Four sequences. Sequence i has the slots from 1 + 4i on, and the last slots are spare."""

    def __init__(self, kind, config, device):
        self.kind, self.layer = kind, make_layer(kind, config, device)
        seeded = torch.Generator().manual_seed(0)
        for name, weight in self.layer.named_parameters():
            values = torch.randn(weight.shape, generator=seeded).bfloat16()
            # Slow decay, so that a wrong state shows.
            slow = {"A": -0.05 * values.abs(), "A_log": values - 3}
            weight.copy_(slow.get(name, values / (8 if "proj" in name else 2)))
        self.builder = bind_cache(self.layer, config, device, 21)
        self.runner = Runner(config, device, 4, 1 + DRAFTS, page_size=math.inf)
        self.tokens = torch.randn(4, 40, HIDDEN, generator=seeded).bfloat16()
        self.tokens = self.tokens.to(device, config.model_config.dtype)

    def call(self, x):
        if self.kind == "short_conv":
            out = torch.empty_like(x)
            return lambda: (self.layer(x, out), out)[1]
        return lambda: self.layer(x, None) if self.kind == "kimi" else self.layer(x)

    def describe(self, rows, seq_lens, query_lens, **fields):
        table = [[*range(1 + 4 * row, 5 + 4 * row)] for row in rows]
        return self.runner.describe(seq_lens, query_lens, table, **fields)

    def as_one_prompt(self, row):
        common = self.describe([4], [40], [40])
        return self.runner.run(self.call(self.tokens[row]), self.builder.build(0, common))


@pytest.mark.parametrize("kind", ["qwen", "kimi"])
def test_a_prompt_equals_the_steps_of_vllms_own_layer(kind, runtime, device, monkeypatch):
    with configured(device, "falcon_h1") as config:
        ours = Case(kind, config, device).as_one_prompt(0)[:5]
    if device == "cpu":  # Triton's interpreter cannot call its functions under other names
        for module in map(importlib.import_module, THEIR_KERNELS):
            monkeypatch.setattr(module, "exp", lambda x: tl.exp(x))
            monkeypatch.setattr(module, "log", lambda x: tl.log(x), raising=False)
    for name in [*op_registry_oot]:
        monkeypatch.delitem(op_registry_oot, name)
    with configured(device, "falcon_h1", dtype="float32") as config:
        case, theirs = Case(kind, config, device), []
        assert not hasattr(case.layer, "cubinet_needs")
        for states in case.layer.kv_cache:
            states.zero_()
        for token in case.tokens[0, :5, None]:
            metadata = case.builder.build(0, case.describe([0], [2], [1]))
            theirs.append(case.runner.run(case.call(token), metadata))
    assert relative_error(ours, torch.cat(theirs)) < TOLERANCE


@pytest.fixture(params=["SD", "DS"])
def conv_layout(request, monkeypatch):
    monkeypatch.setenv("VLLM_SSM_CONV_STATE_LAYOUT", request.param)
    mamba_utils.get_conv_state_layout.cache_clear()
    yield
    mamba_utils.get_conv_state_layout.cache_clear()


@pytest.mark.parametrize("drafts", [0, DRAFTS])
@pytest.mark.parametrize("kind", KINDS)
def test_any_schedule_equals_whole_prompts(kind, drafts, conv_layout, runtime, device):
    """Chunks and steps come in any order, with any number of drafts, of which any are kept."""
    rng = random.Random(kind)
    with configured(device, "falcon_h1", drafts=drafts) as config:
        case = Case(kind, config, device)
        exact = [case.as_one_prompt(row) for row in range(4)]
        prompt_lens, done, accepted = [1, 2, 9, 14], [0] * 4, [1] * 4
        for _ in range(7):
            rows = rng.sample(range(4), rng.randint(2, 4))
            is_step = [done[row] >= prompt_lens[row] for row in rows]
            lengths = [
                rng.randint(1, 1 + drafts if steps else min(prompt_lens[row] - done[row], 6))
                for row, steps in zip(rows, is_step, strict=True)
            ]
            kept = [rng.randint(1, n) if s else n for n, s in zip(lengths, is_step, strict=True)]
            pieces = []
            for row, length, good in zip(rows, lengths, kept, strict=True):
                pieces.append(case.tokens[row, done[row] :][:length].clone())
                pieces[-1][good:].neg_()  # drafts that will be rejected
            ends = [done[row] + length for row, length in zip(rows, lengths, strict=True)]
            counts = torch.tensor([accepted[row] for row in rows], dtype=torch.int32, device=device)
            drafted = torch.tensor(lengths).sub(1).where(torch.tensor(is_step), -1)
            speculation = (counts, drafted) if drafts else ()
            metadata = case.builder.build(0, case.describe(rows, ends, lengths), *speculation)
            out = case.runner.run(case.call(torch.cat(pieces)), metadata)
            for row, got, good, steps in zip(rows, out.split(lengths), kept, is_step, strict=True):
                assert relative_error(got[:good], exact[row][done[row] :][:good]) < TOLERANCE
                done[row], accepted[row] = done[row] + good, good if steps else 1


@pytest.mark.parametrize("drafts", [0, DRAFTS])
@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_replays_other_steps_and_padding_touches_no_state(kind, drafts, runtime, device):
    with configured(device, "falcon_h1", drafts=drafts) as config:
        case, each = Case(kind, config, device), 1 + drafts
        shape, x = (
            {"sequences": 4, "tokens": 4 * each},
            torch.zeros_like(case.tokens[0, : 4 * each]),
        )

        def dummy():
            return case.runner.describe([each] * 4, [each] * 4, [[0]] * 4)

        replay = case.runner.capture(
            case.call(x), case.builder.build_for_cudagraph_capture(dummy())
        )
        exact = case.as_one_prompt(2)
        prompt = case.builder.build(0, case.describe([2], [5], [5]))
        case.runner.run(case.call(case.tokens[2, :5]), prompt)
        for done, accepted in (5, 1), (5 + each, each):
            counts = torch.tensor([accepted, 1, 1, 1], dtype=torch.int32, device=device)
            speculation = (counts, torch.tensor([drafts, -1, -1, -1])) if drafts else ()
            case.builder.build(0, case.describe([2], [done + each], [each], **shape), *speculation)
            x[:each] = case.tokens[2, done : done + each]
            assert relative_error(replay()[:each], exact[done : done + each]) < TOLERANCE
            case.builder.build(0, dummy())  # as an idle rank of data parallelism does
            replay()
        assert all(states[0].isnan().all() for states in case.layer.kv_cache)


@pytest.mark.parametrize(
    ("kind", "options", "fields", "message"),
    [
        ("mamba2", {"mamba_cache_dtype": "float16"}, {}, "convolution states in torch.float16"),
        ("qwen", {}, {"linear_allow_neg_eigval": True}, "linear_allow_neg_eigval"),
        ("qwen", {}, {"hidden_act": "gelu"}, "a convolution with gelu"),
        ("kimi", {}, {"linear_attn_config": KDA | {"gate_lower_bound": -5}}, "gate_lower_bound"),
    ],
)
def test_what_is_not_computed_is_refused(kind, options, fields, message, runtime, device):
    refused = pytest.raises(ArgumentError, match=f"{message}: unset CUBINET_VLLM_RECURRENT")
    with configured(device, "falcon_h1", **options) as config, refused:
        make_layer(kind, config, device, **fields)


@pytest.mark.parametrize(
    ("section", "setting", "value", "message"),
    [
        ("cache_config", "use_replayssm", True, "ReplaySSM"),
        ("cache_config", "mamba_ssm_cache_dtype", "int8", "states in torch.int8"),
        ("mamba_config", "enable_stochastic_rounding", True, "stochastic rounding"),
    ],
)
def test_other_kinds_of_state_are_refused(section, setting, value, message, runtime, device):
    with configured(device, "falcon_h1") as config:
        setattr(getattr(config, section), setting, value)
        with pytest.raises(ArgumentError, match=message):
            make_layer("mamba2", config, device)
