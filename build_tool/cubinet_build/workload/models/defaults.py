"""What a `config.json` means by leaving a field out: the default of transformers' class for it.

transformers saves a nested config without the fields that equal those defaults. Gemma 3's heads of
256 are stated nowhere, and are not hidden_size / num_attention_heads. The tests hold these tables
to the classes.
"""

from ...files import Table


def _sizes(
    width: int, heads: int, kv_heads: int | None = None, head_dim: int | None = None
) -> Table:
    """None is for a size that the class derives from the others."""
    sizes = {
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
    }
    return {name: size for name, size in sizes.items() if size}


def _latent(
    heads: int, latent_dim: int = 512, nope: int = 128, rope: int = 64, value_dim: int | None = 128
) -> Table:
    return {
        "num_attention_heads": heads,
        "kv_lora_rank": latent_dim,
        "qk_nope_head_dim": nope,
        "qk_rope_head_dim": rope,
        "v_head_dim": value_dim,
    }


def _each(model_types: str, fields: Table) -> dict[str, Table]:
    return dict.fromkeys(model_types.split(), fields)


_CONVOLVES = {"linear_conv_kernel_dim": 4}
_GATED_DELTA = _CONVOLVES | {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
_KDA = _CONVOLVES | {"linear_num_heads": 32, "linear_head_dim": 128}
_SPARSE = {"index_head_dim": 128}
_GEMMA_4 = {"head_dim": 256, "global_head_dim": 512}

# Decoders whose code is known to hold no layer that their configs do not show. The defaults of
# Mamba-2's sizes are in mamba.py.
KNOWN_TYPES: dict[str, Table] = {
    **_each("cohere cohere2", _sizes(8192, 64)),
    "exaone4": _sizes(4096, 32, 32),
    "falcon": _sizes(4544, 71) | {"multi_query": True},
    "gemma": _sizes(3072, 16, 16, 256),
    **_each("gemma2 gemma3", _sizes(2304, 8, 4, 256)),
    "gemma3n": _sizes(2048, 8, 2, 256),
    "gemma4": _sizes(2304, 8, 4) | _GEMMA_4 | {"attention_k_eq_v": False},
    **_each("glm glm4", _sizes(4096, 32, 2, 128)),
    "glm4_moe": _sizes(4096, 96, 8),
    "gpt2": {"n_embd": 768, "n_head": 12},
    "gpt_bigcode": {"n_embd": 768, "n_head": 12, "multi_query": True},
    "gpt_neox": _sizes(6144, 64),
    "gpt_oss": _sizes(2880, 64, 8, 64) | {"dtype": "bfloat16"},  # which its checkpoints omit
    "gptj": {"n_embd": 4096, "n_head": 16},
    **_each("granite granitemoe llama olmo olmo2 olmo3", _sizes(4096, 32)),
    "llama4": _sizes(5120, 40, 8, 128),
    **_each("ministral mistral mixtral phimoe", _sizes(4096, 32, 8)),
    "ministral3": _sizes(4096, 32, 8, 128),
    "olmoe": _sizes(2048, 16),
    "opt": _sizes(768, 12),
    "phi": _sizes(2048, 32),
    "phi3": _sizes(3072, 32),
    "qwen2": _sizes(4096, 32, 32),
    **_each("qwen2_moe qwen3_vl_moe", _sizes(2048, 16, 16)),
    **_each("qwen2_vl qwen2_5_vl", _sizes(8192, 64, 8)),
    **_each("qwen3 qwen3_vl", _sizes(4096, 32, 32, 128)),
    "qwen3_moe": _sizes(2048, 32, 4),
    "smollm3": _sizes(2048, 16, 4),
    "stablelm": _sizes(2560, 32, 32),
    "starcoder2": _sizes(3072, 24, 2),
    # Latent attention.
    **_each("axk1 longcat_flash", _latent(64)),
    "axk2": _latent(32, 128, 64, 32, 64) | _SPARSE,
    "deepseek_v2": _latent(32) | {"hidden_size": 4096},
    "deepseek_v3": _latent(128),
    "deepseek_v32": _latent(128) | _SPARSE,
    "glm4_moe_lite": _latent(20, nope=192, value_dim=256),
    "glm_moe_dsa": _latent(64, nope=192, value_dim=256) | _SPARSE,
    "minicpm3": _latent(40, 256, 64, 32, None) | {"hidden_size": 2560},
    "mistral4": _latent(32, 256, 64),
    "youtu": _latent(16),
    # State-space models and hybrids.
    **_each("mamba mamba2 falcon_mamba", {}),
    **_each("bamba jamba nemotron_h", _sizes(4096, 32, 8)),
    "falcon_h1": _sizes(4096, 32, 8) | {"mamba_d_ssm": 1024},
    "granitemoehybrid": _sizes(4096, 32),
    "kimi_linear": _latent(32) | _KDA,
    "lfm2": _sizes(2560, 32, 8) | {"conv_L_cache": 3},
    "lfm2_moe": _sizes(2048, 32, 8) | {"conv_L_cache": 3},
    "minimax": _sizes(4096, 32, 8) | {"layer_types": ["full_attention", "linear_attention"]},
    "olmo_hybrid": _sizes(3840, 30) | _CONVOLVES,
    "qwen3_5": _sizes(4096, 16, 4, 256) | _GATED_DELTA,
    **_each("qwen3_5_moe qwen3_next", _sizes(2048, 16, 2, 256) | _GATED_DELTA),
    "zamba": _sizes(3712, 16, 16),
    "zamba2": _sizes(2560, 32),
}

# For other types, just the fields whose absence would silently mean another head or kind of layer.
OTHER_TYPES: dict[str, Table] = {
    **_each(
        "afmoe beam cohere2_moe cosmos3_edge cwm ernie4_5 flint helium hrm hy_v3 kolibri1 laguna "
        "mellum minicpm5_moe minimax_m2 molmo3 muse_glimmer paddleocr_vl seed_oss solar_open "
        "step3p5",
        {"head_dim": 128},
    ),
    "jetmoe": {"kv_channels": 128},
    **_each("dory vaultgemma", {"head_dim": 256}),
    **_each("diffusion_gemma gemma4_unified", _GEMMA_4),
    "mimo_v2_flash": {"head_dim": 192, "v_head_dim": 128},
    "unlimited_ocr": {"layer_types": ["reference_sliding_attention"]},
    "sarvam_mla": _latent(64),
    "mistral_large4": _latent(64, nope=64) | _SPARSE,
    "dots3_note": _latent(128) | _SPARSE | {"sliding_window": 512},
    # Only their code shows their sinks.
    "hy_v4": _latent(32, nope=192, value_dim=256) | _SPARSE | {"sinks": True},
    "hy_v4_vl": _latent(64, nope=192, value_dim=256) | _SPARSE | {"sinks": True},
    "deepseek_v4": {"qk_rope_head_dim": 64} | _SPARSE,
    **_each("kolibri1_1 minimax_m3_vl", {"head_dim": 128} | _SPARSE),
    "bailing_hybrid": _latent(32) | _KDA,
    "glm5_next": _latent(64, nope=256, rope=0, value_dim=256)
    | _SPARSE
    | _KDA
    | {"linear_num_heads": 64},
    "lara_mini": _GATED_DELTA
    | {"head_dim": 128, "linear_num_key_heads": 8, "linear_num_value_heads": 16},
    **_each("qwen4 qwen4_exp qwen4_moe", {"head_dim": 256} | _SPARSE | _GATED_DELTA),
    "lfm3": {"head_dim": 128, "conv_L_cache": 7},
    **_each(
        "inkling inkling2 inkling2_loop",
        {"head_dim": 128, "layer_types": ["hybrid", "hybrid_sliding"]},
    ),
    "zaya": {"head_dim": 128, "layer_types": ["hybrid"]},
    "mpt": {"attn_config": {"alibi": True}},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "conv1d_width": 4},
}

# The decoder of a multimodal model whose nested config names none, where their names differ.
DECODER_TYPES = {
    wrapper: decoder
    for decoder, wrappers in {
        "cohere2": "aya_vision cohere2_vision",
        "deepseek_v3": "kimi_k25",
        "gemma": "paligemma",
        "gemma3": "shieldgemma2",
        "lfm2": "lfm2_vl",
        "llama": "deepseek_vl idefics3 janus llava llava_next llava_next_video perception_lm "
        "smolvlm video_llava vipllava",
        "mistral": "idefics2 mistral3",
        "opt": "blip_2 instructblip instructblipvideo",
        "qwen2": "fast_vlm got_ocr2 internvl llava_onevision ovis2",
        "qwen3": "lighton_ocr qianfan_ocr",
        "qwen3_vl": "cosmos3_omni",
    }.items()
    for wrapper in wrappers.split()
}

# The types of checkpoints whose decoder transformers loads as another type.
ALIASES = {"exaone4_5": "exaone4", "kimi_k2": "deepseek_v3"}
