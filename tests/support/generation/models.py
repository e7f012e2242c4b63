"""Tiny models with random weights, and what eager attention makes of them in fp32."""

import copy
import importlib
import sys

import pytest
import torch
import transformers

import cubinet.transformers

LAYERS, VOCABULARY, WINDOW = 2, 96, 12

SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 64,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
    # With the usual small weights attention is nearly uniform, and a mistake in it barely shows.
    "initializer_range": 0.1,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": {},
    "qwen3": {},
    "gemma2": MIXED | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 40},
    # Every token uses every expert, so that no rounding can change the routing.
    "gpt_oss": MIXED
    | {"num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"},
}
# The smallest sizes that the kernels have. No token chooses among experts.
_LATENT = {
    "num_key_value_heads": 6,
    "head_dim": 32,
    "q_lora_rank": 48,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "first_k_dense_replace": LAYERS,
}
_DEEPSEEK = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "v_head_dim": 128}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 10_000.0,
    "factor": 40.0,
    "original_max_position_embeddings": 64,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}
LATENT_ARCHITECTURES = {
    "deepseek_v3": _LATENT
    | _DEEPSEEK
    | {"head_dim": 64, "qk_rope_head_dim": 64}
    | {"rope_parameters": _YARN, "max_position_embeddings": 2560},
    **dict.fromkeys(["axk1", "minicpm3", "youtu"], _LATENT),
    "mistral4": _LATENT | {"head_dim": 96},
    "deepseek_v2": _LATENT | {"q_lora_rank": None},
    "glm4_moe_lite": _LATENT | {"mlp_layer_types": ["dense"] * LAYERS},
    "kimi_linear": _LATENT
    | {"layer_types": ["full_attention"] * LAYERS, "mlp_layer_types": ["dense"] * LAYERS},
    "longcat_flash": _LATENT
    | {"num_layers": 1, "ffn_hidden_size": 64, "expert_ffn_hidden_size": 16}
    | {"n_routed_experts": 2, "zero_expert_num": 0, "moe_topk": 2},
}

_BOTH = {"layer_types": ["linear_attention", "full_attention"]}
_MAMBA = {"mamba_n_heads": 6, "mamba_d_head": 32, "mamba_d_state": 64, "mamba_chunk_size": 16}
_DELTA = _BOTH | {"linear_key_head_dim": 64, "linear_value_head_dim": 128}
_DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
RECURRENT_ARCHITECTURES = {
    "mamba2": {"num_heads": 6, "head_dim": 32, "state_size": 64, "n_groups": 2, "chunk_size": 16},
    "nemotron_h": {"layers_block_type": ["linear_attention", "mlp", "full_attention"]}
    | {"mamba_num_heads": 6, "mamba_head_dim": 32, "ssm_state_size": 64, "n_groups": 2}
    | {"chunk_size": 16, "num_hidden_layers": 3},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 192, "time_step_limit": [0.0, 50.0]},
    "granitemoehybrid": _MAMBA
    | _BOTH
    | {"num_local_experts": 0, "shared_intermediate_size": 64, "attention_multiplier": 0.1},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "qwen3_next": _DELTA | {"mlp_only_layers": [0, 1]},
    "qwen3_5_text": _DELTA,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "kimi_linear_hybrid": LATENT_ARCHITECTURES["kimi_linear"]
    | _BOTH
    | {"linear_head_dim": 64, "linear_num_heads": 2},
}

# transformers binds these packages' kernels as it imports a model, and 5.17 would then give them
# the CPU tensors of the eager twins.
with pytest.MonkeyPatch.context() as patch:
    for package in "causal_conv1d", "fla", "mamba_ssm":
        patch.setitem(sys.modules, package, None)
    for name in RECURRENT_ARCHITECTURES:
        name = name.removesuffix("_text").removesuffix("_hybrid")
        importlib.import_module(f"transformers.models.{name}.modeling_{name}")

# Of a token's logits, as a share of their norm. Each is over four times the worst on a CPU.
TOLERANCES = {torch.float16: 0.012, torch.bfloat16: 0.08}


def tiny_model(architecture, device="cpu", dtype=torch.float16, attention="cubinet", **changes):
    torch.manual_seed(0)
    known = ARCHITECTURES | LATENT_ARCHITECTURES | RECURRENT_ARCHITECTURES
    fields = SHAPE | known.get(architecture, {}) | changes
    config = transformers.AutoConfig.for_model(architecture.removesuffix("_hybrid"), **fields)
    auto = transformers.AutoModelForCausalLM
    if architecture == "mistral4":  # which transformers lists only among the multimodal models
        auto = transformers.AutoModelForImageTextToText
    model = auto.from_config(config, attn_implementation=attention)
    # The padding token's row is zero, and could be generated: its logits would have no norm.
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=SHAPE["initializer_range"])
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            torch.nn.init.normal_(parameter, mean=2)
        elif name.endswith("A_log"):  # so that a state lasts for many tokens
            torch.nn.init.uniform_(parameter, -3, -1)
        elif name.endswith("dt_bias"):
            torch.nn.init.uniform_(parameter, -2, 0)
        elif name.endswith(("conv1d.weight", "conv.weight")):
            torch.nn.init.normal_(parameter, std=0.5)
    return model.to(device, dtype).eval()


def enabled_model(architecture, device="cpu", **changes):
    model = tiny_model(architecture, device, attention="eager", **changes)
    cubinet.transformers.enable(model)
    return model


def prompts(device, *rows):
    """Each row is a picture of a mask, in which a dot is padding."""
    mask = torch.tensor([[int(mark != ".") for mark in row] for row in rows])
    tokens = torch.randint(1, VOCABULARY, mask.shape, generator=torch.Generator().manual_seed(1))
    return {"input_ids": (tokens * mask).to(device), "attention_mask": mask.to(device)}


def in_fp32_with_eager_attention(model):
    twin = copy.deepcopy(model).to("cpu", torch.float32)
    cubinet.transformers.disable(twin)
    twin.set_attn_implementation("eager")
    return twin.requires_grad_(False)


def next_token_logits(eager, sequences, prompt_mask):
    """For each token after the prompt, the logits that it was chosen from. No cache is used."""
    sequences, prompt_mask = sequences.cpu(), prompt_mask.cpu()
    prompt_length = prompt_mask.shape[1]
    steps = torch.arange(1, sequences.shape[1] - prompt_length + 1)
    mask = torch.nn.functional.pad(prompt_mask, (0, len(steps)), value=1)
    # As `generate` numbers them.
    positions = (prompt_mask.cumsum(1) - 1) * prompt_mask
    positions = torch.cat([positions, positions[:, -1:] + steps], dim=1)
    logits = eager(sequences, attention_mask=mask, position_ids=positions, use_cache=False).logits
    return logits[:, prompt_length - 1 : -1]


def error(logits, expected):
    """That of the worst token."""
    distances = (logits.detach().cpu().float() - expected).norm(dim=-1)
    return float((distances / expected.norm(dim=-1)).max())


def greedy_error(model, inputs, steps, **options):
    """Eager attention is fed the same tokens, so a near tie between two cannot fail a test."""
    eager = in_fp32_with_eager_attention(model)
    options = {"disable_compile": True} | options
    result = model.generate(
        **inputs, max_new_tokens=steps, output_logits=True, return_dict_in_generate=True, **options
    )
    expected = next_token_logits(eager, result.sequences, inputs["attention_mask"])
    return error(torch.stack(result.logits, dim=1), expected)
