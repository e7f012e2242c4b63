"""The fields that matter of well-known models' configs, under the names that each one uses."""

BF16 = {"torch_dtype": "bfloat16"}


def decoder(model_type, width, heads, kv_heads, **more):
    sizes = {"hidden_size": width, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return {"model_type": model_type, **sizes, **BF16, **more}


def multimodal(model_type, /, **text):
    vision = {"hidden_size": 1152, "num_attention_heads": 16}
    return {"model_type": model_type, **BF16, "text_config": text, "vision_config": vision}


LLAMA_8B = decoder("llama", 4096, 32, 8, architectures=["LlamaForCausalLM"])

# Each with the sizes of its attention heads.
TRANSFORMERS = {
    "llama-3.1-8b": (LLAMA_8B, [128]),
    "llama-3.2-1b": (decoder("llama", 2048, 32, 8, head_dim=64), [64]),
    "qwen2.5-7b": (decoder("qwen2", 3584, 28, 4), [128]),
    "qwen3-0.6b": (decoder("qwen3", 1024, 16, 8, head_dim=128), [128]),
    "mistral-nemo": (decoder("mistral", 5120, 32, 8, head_dim=128), [128]),
    "mixtral": (decoder("mixtral", 4096, 32, 8, head_dim=None), [128]),
    "gemma-2-27b": (decoder("gemma2", 4608, 32, 16, head_dim=128), [128]),
    "gemma-3-4b": (multimodal("gemma3", model_type="gemma3_text", hidden_size=2560), [256]),
    "gemma-3-12b": (
        multimodal("gemma3", hidden_size=3840, num_attention_heads=16, num_key_value_heads=8),
        [256],
    ),
    "gemma-3-27b": (
        multimodal("gemma3", **decoder("gemma3_text", 5376, 32, 16, head_dim=128)),
        [128],
    ),
    "gemma-4": (multimodal("gemma4", model_type="gemma4_text", global_head_dim=512), [256, 512]),
    "gemma-4-by-layer": (
        decoder("gemma4_text", 2304, 8, 4, per_layer_config={"05": {"head_dim": 128}}),
        [128, 256],
    ),
    "gemma-3-capitals": (multimodal(" Gemma3", hidden_size=2560, num_attention_heads=20), [256]),
    "paligemma": (multimodal("paligemma", hidden_size=2048, num_attention_heads=16), [256]),
    "ministral-3": (decoder("ministral3", 3072, 32, 8), [128]),
    "llava-1.5": (multimodal("llava", model_type="llama"), [128]),
    "phi-2": (decoder("phi", 2560, 32, None), [80]),
    "phi-3-mini": (decoder("phi3", 3072, 32, 32), [96]),
    "gpt-oss": (decoder("gpt_oss", 2880, 64, 8, head_dim=64, torch_dtype=None), [64]),
    "falcon-7b": (decoder("falcon", 4544, 71, None, multi_query=True, alibi=False), [64]),
    "falcon-n-embed": ({"model_type": "falcon", "n_embed": 9088, **BF16}, [128]),
    "deepseek-vl2-tiny": (decoder("deepseek_v2", 1280, 10, 10, use_mla=False, v_head_dim=0), [128]),
    "gpt2": ({"model_type": "gpt2", "n_embd": 768, "n_head": 12, "dtype": "bfloat16"}, [64]),
}

DEEPSEEK_V3 = decoder("deepseek_v3", 7168, 128, 128, kv_lora_rank=512, qk_rope_head_dim=64)
DEEPSEEK_V32 = DEEPSEEK_V3 | {"model_type": "deepseek_v32", "index_topk": 2048}
_DEEPSEEK = (512, 64), (192, 128)
_WIDER = {"qk_nope_head_dim": 192, "v_head_dim": 256}

# Each with the sizes of its latents and rope parts, and of a prompt's keys and values.
LATENTS = {
    "deepseek-v2-lite": (decoder("deepseek_v2", 2048, 16, 16, q_lora_rank=None), *_DEEPSEEK),
    "deepseek-v3": (DEEPSEEK_V3, *_DEEPSEEK),
    "deepseek-vl2": (
        {"model_type": "deepseek_vl_v2", "language_config": decoder("deepseek_v2", 2048, 16, 16)},
        *_DEEPSEEK,
    ),
    "kimi-k2": (decoder("kimi_k2", 7168, 64, 64), *_DEEPSEEK),
    "kimi-k2.5": (multimodal("kimi_k25", num_attention_heads=64), *_DEEPSEEK),
    "kimi-vl": (multimodal("kimi_vl", **decoder("deepseek_v3", 2048, 16, 16)), *_DEEPSEEK),
    "longcat-flash": (decoder("longcat_flash", 6144, 64, None, head_dim=64), *_DEEPSEEK),
    "glm-4.7-flash": (decoder("glm4_moe_lite", 2048, 20, 20, **_WIDER), (512, 64), (256, "same")),
    "minicpm3": (decoder("minicpm3", 2560, 40, 40), (256, 32), (96, 64)),
    "mistral-4": (
        multimodal("mistral3", model_type="mistral4", sliding_window=None),
        (256, 64),
        (128, "same"),
    ),
}

MAMBA_SSM = {"d_model": 2560, "ssm_cfg": {"layer": "Mamba2"}, **BF16}
_PREFIXED = {"mamba_n_heads": 128, "mamba_d_head": 64, "mamba_d_state": 128}
_NEMOTRON = {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128, "n_groups": 8}

# Each with its scan's head and state sizes, and the size of its attention heads.
SCANS = {
    "mamba2-2.7b": (MAMBA_SSM, (64, 128), None),
    "mamba2attn": (
        MAMBA_SSM | {"attn_layer_idx": [9], "attn_cfg": {"num_heads": 30, "head_dim": 128}},
        (64, 128),
        128,
    ),
    "codestral-mamba": (
        {"model_type": "mamba2", "head_dim": 64, "time_step_limit": [0, float("inf")], **BF16},
        (64, 128),
        None,
    ),
    "nemotron-nano": (
        decoder("nemotron_h", 4480, 40, 8, hybrid_override_pattern="M-M*E", **_NEMOTRON),
        (80, 128),
        128,
    ),
    "bamba": (decoder("bamba", 4096, 32, 8, attn_layer_indices=[9], **_PREFIXED), (64, 128), 128),
    "granite-4-h": (
        decoder("granitemoehybrid", 2048, 32, 8, layer_types=["mamba", "attention"], **_PREFIXED),
        (64, 128),
        64,
    ),
    "granite-4-dense": (
        decoder("granitemoehybrid", 2560, 40, 8, layer_types=["attention"], **_PREFIXED),
        None,
        64,
    ),
    "falcon-h1": (
        decoder("falcon_h1", 3072, 12, 2, head_dim=128, mamba_d_ssm=3072, mamba_n_heads=24)
        | {"mamba_d_head": "auto"},
        (128, 256),
        128,
    ),
    "zamba2": (decoder("zamba2", 2560, 32, 32, n_mamba_heads=80, kv_channels=80), (64, 64), 160),
}

QWEN3_NEXT = decoder("qwen3_next", 2048, 16, 2, head_dim=256, linear_conv_kernel_dim=4)
KIMI_LINEAR = decoder("kimi_linear", 2304, 32, 32, head_dim=72)
LFM2 = decoder("lfm2", 2048, 32, 8, layer_types=["conv", "full_attention"])
MINIMAX = decoder("minimax_text_01", 6144, 64, 8, head_dim=128, attn_type_list=[0, 1])
_KDA = {"kda_layers": [1], "num_heads": 8, "head_dim": 64, "short_conv_kernel_size": 3}
_DELTA = {"gated delta rule": 128}

# Each with its key size, value size and decay, and the width of its convolution.
DELTA_RULES = {
    "qwen3-next": (QWEN3_NEXT, (128, 128, "head"), 4),
    "qwen3.5": (multimodal("qwen3_5_moe", linear_value_head_dim=256), (128, 256, "head"), 4),
    "kimi-linear": (KIMI_LINEAR, (128, 128, "channel"), 4),
    "kimi-linear-own-names": (KIMI_LINEAR | {"linear_attn_config": _KDA}, (64, 64, "channel"), 3),
    "new-kda": (decoder("new", 2048, 16, 16, linear_attn_config=_KDA), (64, 64, "channel"), 3),
    "olmo-hybrid": (
        decoder("olmo_hybrid", 2048, 16, 16, linear_key_head_dim=64),
        (64, 128, "head"),
        4,
    ),
}

# Each with its kinds of layer, and their sizes of head where those are known.
HYBRIDS = {
    "qwen3-next": (QWEN3_NEXT, _DELTA | {"attention": 256}),
    "all-linear": (QWEN3_NEXT | {"layer_types": ["linear_attention"]}, _DELTA),
    "qwen3.5": (
        multimodal("qwen3_5", model_type="qwen3_5_text", mamba_ssm_dtype="float32"),
        _DELTA | {"attention": 256},
    ),
    "minimax-01": (MINIMAX, {"linear attention": 0, "attention": 128}),
    "kimi-linear": (KIMI_LINEAR, _DELTA | {"latent attention": 192}),
    "lfm2": (LFM2, {"convolution": 0, "attention": 64}),
    "recurrent-gemma": (
        decoder("recurrent_gemma", 2560, 10, 1, lru_width=2560),
        {"recurrent": 0, "attention": 256},
    ),
    "rwkv": (decoder("rwkv6", 2048, 64, None, rescale_every=6), {"recurrent": 0}),
    "jamba": (decoder("jamba", 4096, 32, 8), {"Mamba-1": 0, "attention": 128}),
    "zamba": (decoder("zamba", 3712, 16, 16), {"Mamba-1": 0, "attention": 464}),
    "mamba-attn": (
        {"d_model": 768, "ssm_cfg": {}, "attn_layer_idx": [1], "attn_cfg": {"num_heads": 12}},
        {"Mamba-1": 0, "attention": 64},
    ),
    "plamo2": (
        decoder("plamo2", 2048, 32, 4, mamba_d_state=64, hidden_size_per_head=128),
        {"unfamiliar state-space": 0, "attention": 128},
    ),
    "new-scan": ({"model_type": "new", "state_size": 16}, {"unfamiliar state-space": 0}),
    "phi-3-small": (
        decoder("phi3small", 4096, 32, 8, blocksparse_block_size=64),
        {"sparse attention": 0, "attention": 128},
    ),
}

# No built-in family runs its layers, so a test's own family may.
ALIBI = decoder("falcon", 2048, 32, 32, alibi=True)

# Each with what its refusal says.
REFUSED = {
    "narrow-latents": (decoder("axk2", 2048, 32, 32), "latent_dim must be one of"),
    "latent-sinks": (decoder("hy_v4", 2816, 32, 32), "latent attention layers with sinks"),
    "latent-sinks-vl": (decoder("hy_v4_vl", 6144, 64, 64), "latent attention layers with sinks"),
    "indexed-plain": (LLAMA_8B | {"layer_types": ["indexed_attention"]}, "sparse attention"),
    "latent-window": (
        DEEPSEEK_V3 | {"sliding_window": 4096},
        "latent attention layers with a window",
    ),
    "latent-softcap": (DEEPSEEK_V3 | {"attn_logit_softcapping": 30}, "with a softcap"),
    "deepseek-v4": (decoder("deepseek_v4", 4096, 64, 1), "unfamiliar latent attention"),
    "minimax-01": (MINIMAX, "linear attention"),
    "olmo-hybrid-7b": (decoder("olmo_hybrid", 3840, 30, 30), "key_dim must be one of"),
    "odd-delta-heads": (QWEN3_NEXT | {"linear_num_key_heads": 5}, "cannot share 5 key heads"),
    "wide-convolution": (LFM2 | {"conv_L_cache": 5}, "width must be one of"),
    "unknown-convolution": (LFM2 | {"model_type": "new"}, "no family runs its convolution layers"),
    "gemma-4": (TRANSFORMERS["gemma-4"][0], "give --roles decode"),
    "new-layers": (LLAMA_8B | {"layer_types": ["full_attention", "warp_drive"]}, "warp drive"),
    "jamba": (decoder("jamba", 4096, 32, 8, mamba_d_state=16), "Mamba-1"),
    "wide-scan": (MAMBA_SSM | {"ssm_cfg": {"layer": "Mamba2", "d_state": 512}}, "state_size must"),
    "mamba-130m": ({"d_model": 768, "ssm_cfg": {}}, "Mamba-1"),
    "new-hybrid": (decoder("plamo2", 2048, 16, 1, mamba_d_state=64), "state-space"),
    "bloom": ({"model_type": "bloom", "n_embed": 1024, "n_head": 16}, "ALiBi"),
    "mpt": ({"d_model": 4096, "n_heads": 32, "attn_config": {"alibi": True}}, "ALiBi"),
    "mimo": (
        decoder("mimo", 4096, 64, 4, head_dim=192, v_head_dim=128),
        "attention layers with values and keys of different sizes",
    ),
    "t5": ({"d_model": 512, "num_heads": 8, "is_encoder_decoder": True}, "encoder-decoder"),
    "bert": (decoder("bert", 768, 12, 12, architectures=["BertForMaskedLM"]), "not generate"),
    "open-llama-3b": (decoder("llama", 3200, 32, 32), "head_dim must be one of"),
}
