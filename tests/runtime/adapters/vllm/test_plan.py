"""`--engine vllm` beside what vLLM's own model classes ask for, on models that the host cannot run.

test_engine.py compares it with what other models launch.
"""

import json
import subprocess
import sys

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.transformers_utils.configs.kimi_linear import KimiLinearConfig

from cubinet._format.spellings import canonical_value

from .engines import MODELS, config_of
from .layers import building, configured

EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
KIMI = {
    "architectures": ["KimiLinearForCausalLM"],
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "mla_use_nope": True,
    "linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2], "head_dim": 128}
    | {"num_heads": 8, "short_conv_kernel_size": 4},
}
CONFIGS = {
    "gpt_oss": lambda: config_of("gpt_oss", head_dim=64, num_local_experts=4),
    "gemma3": lambda: config_of("gemma3_text", head_dim=256, tie_word_embeddings=True),
    "minicpm3": lambda: config_of("minicpm3", num_key_value_heads=4, head_dim=32),
    "nemotron_h": lambda: config_of("nemotron_h", hybrid_override_pattern="M*", mamba_head_dim=80),
    "qwen3_next": lambda: config_of("qwen3_next", **MODELS["qwen3_5_text"], **EXPERTS),
    "kimi_linear": lambda: KimiLinearConfig(**KIMI),
}


def spelt(family, axes):
    return family, *sorted((name, canonical_value(value)) for name, value in axes.items())


@pytest.mark.parametrize("name", CONFIGS)
def test_the_plan_is_what_the_layers_ask_for(name, runtime, catalog_dir, device):
    with configured(device, CONFIGS[name](), drafts=2, block_size=None) as config:
        with building(config, "meta"):
            initialize_model(config)
        current_platform.update_block_size_for_backend(config)
        page_size = "any" if config.model_config.is_hybrid else config.cache_config.block_size
        asked = {
            spelt(*need)
            for layer in config.compilation_config.static_forward_context.values()
            if hasattr(layer, "get_attn_backend")
            for need in getattr(layer, "impl", layer).cubinet_needs(config, page_size)
        }
        command = [sys.executable, "-m", "cubinet_build", "check", catalog_dir, "--json"]
        command += ["--model", config.model_config.model, "--engine", "vllm", "--drafts"]
        command += ["--arch", "h100", "--dtype", "bf16"]
        report = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert {spelt(each["family"], each["axes"]) for each in report["requests"]} == asked
