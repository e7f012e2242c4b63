"""`enable` puts all of one model's token mixing on our kernels, or says which layer it cannot."""

import copy
import pickle
from collections import Counter

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers

import cubinet
from cubinet._transformers import recurrent
from cubinet.transformers import disable, enable
from tests.support.generation.models import (
    TOLERANCES,
    enabled_model,
    error,
    greedy_error,
    in_fp32_with_eager_attention,
    next_token_logits,
    prompts,
    tiny_model,
)
from tests.support.generation.stand_ins import NoWaiting
from tests.support.generation.watching import foreign_mixing

pytestmark = pytest.mark.usefixtures("operations")

PADDED = "x" * 21, "." * 8 + "x" * 13, "." * 19 + "xx"
STEPS = 5
TOLERANCE = TOLERANCES[torch.float16]

# The operations of a layer's prompt and of its step.
ATTENTION = [("prefill_attention", "decode_attention")]
LATENT = [("prefill_attention", "latent_attention")]
CONV = [("causal_conv", "causal_conv_step")]
MAMBA = [*CONV, ("chunk_scan", "scan_step")]
DELTA = [*CONV, ("gated_delta_scan", "gated_delta_step")]
LAYERS = {
    **dict.fromkeys(["llama", "gemma2", "gpt_oss"], 2 * ATTENTION),
    "deepseek_v3": 2 * LATENT,
    "mamba2": 2 * MAMBA,
    **dict.fromkeys(["nemotron_h", "granitemoehybrid", "bamba"], MAMBA + ATTENTION),
    "falcon_h1": 2 * (MAMBA + ATTENTION),
    **dict.fromkeys(["qwen3_next", "qwen3_5_text"], DELTA + ATTENTION),
    "lfm2": CONV + ATTENTION,
    "kimi_linear_hybrid": DELTA + LATENT,
}
ONE_OF_EACH = "nemotron_h", "qwen3_next", "lfm2"


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("architecture", LAYERS)
def test_a_padded_batch_has_eager_logits(device, operations, architecture):
    model = enabled_model(architecture, device)
    assert greedy_error(model, prompts(device, *PADDED), STEPS) < TOLERANCE
    wanted = [name for first, step in LAYERS[architecture] for name in [first] + [step] * 4]
    assert Counter(call.operation for call in operations) == Counter(wanted)


@pytest.mark.parametrize("architecture", LAYERS)
def test_nothing_else_mixes_tokens(device, architecture):
    model, inputs = enabled_model(architecture, device), prompts(device, *PADDED)
    with foreign_mixing(device) as found:
        model.generate(**inputs, max_new_tokens=2, disable_compile=True)
    assert not found


@pytest.mark.parametrize(
    ("architecture", "scan"), [("bamba", "mamba2_chunk_scan"), ("qwen3_next", "chunk_gated_delta")]
)
def test_other_models_stay_as_they_are(device, operations, architecture, scan):
    """Which also shows that `foreign_mixing` finds what there is to find."""
    before = tiny_model(architecture, device, attention="sdpa")
    enabled = copy.deepcopy(before)
    enable(enabled)
    disabled = copy.deepcopy(enabled)
    disable(disabled)
    for model in before, disabled, tiny_model(architecture, device, attention="sdpa"):
        with foreign_mixing(device) as found:
            model(**prompts(device, *PADDED))
        assert all(word in " ".join(found) for word in (scan, "convolution", "dot_product"))
    assert not operations


@pytest.mark.parametrize("architecture", [*ONE_OF_EACH, "kimi_linear_hybrid"])
def test_chunks_and_steps_continue_a_cache(device, architecture):
    model, inputs = enabled_model(architecture, device), prompts(device, *PADDED[:2])
    tokens, mask = inputs.values()
    expected = in_fp32_with_eager_attention(model)(tokens.cpu(), mask.cpu(), use_cache=False).logits
    cache, chunks = transformers.DynamicCache(config=model.config), []
    for first, end in (0, 2), (2, 11), (11, 12), (12, 14), (14, 15), (15, 21):
        chunks.append(model(tokens[:, first:end], mask[:, :end], past_key_values=cache).logits)
    kept = mask.cpu().bool()
    assert error(torch.cat(chunks, 1).cpu()[kept], expected[kept]) < TOLERANCE


@pytest.mark.parametrize("architecture", ONE_OF_EACH)
def test_each_beam_has_the_score_that_eager_code_gives_it(device, architecture):
    model, inputs = enabled_model(architecture, device), prompts(device, *PADDED[:2])
    options = {"num_beams": 3, "num_return_sequences": 3, "return_dict_in_generate": True}
    result = model.generate(**inputs, max_new_tokens=STEPS, output_scores=True, **options)
    mask = inputs["attention_mask"].repeat_interleave(3, dim=0)
    logits = next_token_logits(in_fp32_with_eager_attention(model), result.sequences, mask)
    chosen = logits.log_softmax(-1).gather(2, result.sequences[:, -STEPS:, None].cpu())
    assert (result.sequences_scores.cpu() - chosen.mean((1, 2))).abs().max() < TOLERANCE


@pytest.mark.parametrize("architecture", ["llama", *ONE_OF_EACH])
def test_rejected_drafts_leave_no_trace(device, operations, architecture):
    model, inputs = enabled_model(architecture, device), prompts(device, "x" * 9)
    if getattr(model, "_is_stateful", False) and transformers.__version__.startswith("5.17."):
        pytest.skip("this transformers cannot take drafts back from a recurrent state")
    assistant = enabled_model("llama", device, num_hidden_layers=1)
    assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0)
    assert greedy_error(model, inputs, 8, assistant_model=assistant) < TOLERANCE
    assert sum(call.operation == "prefill_attention" for call in operations) > 3


@pytest.mark.parametrize("architecture", ["bamba", "qwen3_next", "lfm2"])
def test_packed_sequences_do_not_see_each_other(device, architecture):
    model, tokens = enabled_model(architecture, device), prompts(device, "x" * 20)["input_ids"]
    eager = in_fp32_with_eager_attention(model)
    expected = torch.cat([eager(part).logits for part in tokens.cpu().split([13, 7], 1)], 1)
    packing = {
        "position_ids": [[*range(13), *range(7)]],
        "seq_idx": [[0] * 13 + [1] * 7],
        "cu_seq_lens_q": [0, 13, 20],
    }
    packing = {name: torch.tensor(each, device=device).int() for name, each in packing.items()}
    assert error(model(tokens, **packing, use_cache=False).logits, expected) < TOLERANCE


@pytest.mark.parametrize("architecture", ONE_OF_EACH)
def test_a_step_does_not_wait_for_the_device(operations, architecture):
    model, (tokens, mask) = enabled_model(architecture), prompts("cpu", *PADDED).values()
    cache = transformers.DynamicCache(config=model.config)
    model(tokens[:, :-1], mask[:, :-1], past_key_values=cache)
    with NoWaiting():
        model(tokens[:, -1:], mask, past_key_values=cache)
    assert len(operations) == 2 * len(LAYERS[architecture])


@pytest.mark.parametrize(
    ("architecture", "kernel", "dropped"),
    [
        ("nemotron_h", "mamba2_chunk_scan", "dt_bias"),
        ("nemotron_h", "mamba2_selective_state_update", "dt_bias"),
        ("qwen3_next", "torch_recurrent_gated_delta_rule", "use_qk_l2norm_in_kernel"),
    ],
)
def test_the_tolerance_would_show_a_lost_argument(monkeypatch, architecture, kernel, dropped):
    whole = recurrent.KERNELS[kernel]
    monkeypatch.setitem(
        recurrent.KERNELS,
        kernel,
        lambda *args, **kw: whole(*args, **{n: v for n, v in kw.items() if n != dropped}),
    )
    found = greedy_error(enabled_model(architecture), prompts("cpu", *PADDED), STEPS)
    assert not found < 4 * TOLERANCE


def test_each_model_and_its_copies_keep_their_catalog(operations):
    catalogs = [object.__new__(cubinet.Catalog) for _ in range(2)]
    models = [tiny_model("bamba", attention="eager") for _ in catalogs]
    for catalog, model in zip(catalogs, models, strict=True):
        catalog._key = str(id(catalog))
        cubinet._loader.catalog._by_key[catalog._key] = catalog
        enable(model)
        enable(model, catalog=catalog)
    for catalog, model in zip(catalogs, map(copy.deepcopy, models), strict=True):
        operations.clear()
        model.generate(**prompts("cpu", "xxx"), max_new_tokens=2)
        assert [call.catalog for call in operations] == [catalog] * 6


def test_a_model_is_saved_as_transformers_own(tmp_path):
    model = enabled_model("lfm2")
    with pytest.raises(cubinet.ArgumentError, match="cannot be pickled"):
        pickle.dumps(model)
    model.save_pretrained(tmp_path)
    assert "cubinet" not in (tmp_path / "config.json").read_text()
    disable(model)
    assert b"cubinet" not in pickle.dumps(model)


def test_the_language_model_of_a_multimodal_one_is_enabled_alone(operations):
    text = tiny_model("qwen3_5_text", attention="eager").config.to_dict()
    vision = {"depth": 1, "hidden_size": 72, "num_heads": 1, "intermediate_size": 8}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    model = transformers.Qwen3_5ForConditionalGeneration(config).half().eval()
    enable(model.model.language_model)
    model.generate(**prompts("cpu", "xxx"), max_new_tokens=2)
    assert len(operations) == 2 * len(LAYERS["qwen3_5_text"])
    assert config.vision_config._attn_implementation != "cubinet"


def test_a_layer_keeps_the_hook_that_accelerate_gave_it(operations):
    model, hooked = tiny_model("lfm2", attention="eager"), []
    layer = model.model.layers[0].conv
    layer._old_forward = layer.forward
    layer.forward = lambda *args, **kw: hooked.append(layer) or layer._old_forward(*args, **kw)
    for switch, launches in (enable, 2), (disable, 2):
        switch(model)
        model(**prompts("cpu", "xxx"))
        assert len(operations) == launches
    assert len(hooked) == 2


@pytest.mark.parametrize(
    ("architecture", "changes", "reason"),
    [
        ("mamba", {}, r"layers\.0\.mixer \(MambaMixer\): .* no kernel for .*mamba_selective_scan"),
        ("minimax", {}, r"\(MiniMaxLightningAttention\): it mixes tokens with code of its own"),
        ("recurrent_gemma", {}, r"conv_1d \(Conv1d\): its layer calls it directly"),
        ("rwkv", {}, "RwkvSelfAttention"),
        ("bloom", {}, "BloomAttention"),
    ],
)
def test_a_layer_without_a_kernel_is_refused_by_name(architecture, changes, reason):
    model = tiny_model(architecture, attention="eager", **changes)
    with pytest.raises(cubinet.ArgumentError, match=reason):
        enable(model)
    assert model.config._attn_implementation == "eager"


def test_a_forward_of_the_users_is_not_overwritten():
    model = tiny_model("lfm2", attention="eager")
    model.model.layers[0].conv.forward = print
    with pytest.raises(cubinet.ArgumentError, match=r"Lfm2ShortConv\): its forward was replaced"):
        enable(model)


def test_what_is_not_a_model_or_a_catalog_is_refused():
    with pytest.raises(cubinet.ArgumentError, match="PreTrainedModel, not Linear"):
        enable(torch.nn.Linear(1, 1))
    with pytest.raises(cubinet.ArgumentError, match="Catalog, not str"):
        enable(tiny_model("llama", attention="eager"), catalog="artifacts")


@pytest.mark.parametrize(
    ("architecture", "changes", "kind", "reason"),
    [
        ("llama", {"dtype": torch.float32}, cubinet.ArgumentError, "LlamaAttention's prompt: it"),
        ("llama", {"head_dim": 32}, cubinet.KernelNotFound, "prefill_attention"),
        ("deepseek_v3", {"kv_lora_rank": 48}, cubinet.ArgumentError, "step: no kernel has latents"),
        ("deepseek_v3", {"kv_lora_rank": 256}, cubinet.KernelNotFound, "latent_attention"),
        ("mamba2", {"state_size": 128}, cubinet.KernelNotFound, "chunk_scan"),
        ("mamba2", {"hidden_act": "gelu"}, cubinet.ArgumentError, "not 'gelu'"),
    ],
)
def test_no_pass_is_left_to_pytorch(architecture, changes, kind, reason):
    with pytest.raises(kind, match=reason):
        enabled_model(architecture, **changes).generate(**prompts("cpu", "xxx"), max_new_tokens=2)


def test_training_is_refused():
    model = enabled_model("mamba2").train()
    with torch.enable_grad(), pytest.raises(cubinet.ArgumentError, match="no backward pass"):
        model(**prompts("cpu", "xxx"), use_cache=False)
