"""Real engines on tiny models with random weights, and transformers' results to compare with."""

import contextlib
import gc
import importlib

import torch
import transformers
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

from tests.support.generation.models import SHAPE, VOCABULARY

_SHAPE = SHAPE | {"num_attention_heads": 4, "head_dim": 128, "max_position_embeddings": 512}
_WINDOWS = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_n_groups": 2}
_DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
}
# No layer has experts, whose kernels the host lacks.
MODELS = {
    "llama": {},
    "gemma2": _WINDOWS | {"attn_logit_softcapping": 2.0, "tie_word_embeddings": True},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "head_dim": 64,
        "q_lora_rank": 48,
        "first_k_dense_replace": 2,
    },
    "mamba2": {"hidden_size": 128, "intermediate_size": 256, "num_heads": 4, "head_dim": 64}
    | {"n_groups": 1},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 256, "mamba_chunk_size": 16},
    "qwen3_5_text": _DELTA,
    "lfm2": {"hidden_size": 256, "num_attention_heads": 2, "conv_L_cache": 4, "conv_dim": 256}
    | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}
    | {"block_dim": 256, "tie_word_embeddings": True},
}


def config_of(name, **changes):
    config = transformers.AutoConfig.for_model(name, **_SHAPE | MODELS.get(name, {}) | changes)
    config.architectures = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__name__]
    return config


def import_model(architecture):
    """Otherwise vLLM starts a process just to look at the class."""
    if hasattr(lazy := ModelRegistry.models[architecture], "module_name"):
        found = getattr(importlib.import_module(lazy.module_name), lazy.class_name)
        ModelRegistry.register_model(architecture, found)


def save_model(name, folder):
    """Returns it in fp32, with the weights that bf16 can hold."""
    torch.manual_seed(0)
    config = config_of(name)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)
    for key, weight in model.named_parameters():  # slow decay, so that a wrong state shows
        if key.endswith("A_log"):
            torch.nn.init.uniform_(weight, -4, -1)
    model.bfloat16().save_pretrained(folder)
    import_model(*config.architectures)
    return model.float().eval()


@contextlib.contextmanager
def engine(folder, device, **options):
    settings = {
        "attention_backend": "CUBINET",
        "skip_tokenizer_init": True,
        "max_model_len": 256,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 48,  # so that prompts are cut, and share steps with decodes
        "max_logprobs": VOCABULARY,
        "enable_prefix_caching": True,
        "kv_cache_memory_bytes": 6 << 20,
    }
    if device == "cpu":
        settings |= {"enforce_eager": True, "kernel_config": {"enable_jit_warmup": False}}
    else:
        settings |= {"gpu_memory_utilization": 0.3}  # an earlier engine may still hold some
    llm = None
    try:
        llm = LLM(str(folder), **settings | options)
        yield llm
    finally:
        if llm:
            llm.llm_engine.engine_core.shutdown()
        del llm
        gc.collect()
        cleanup_dist_env_and_memory()


def generate(llm, prompts, tokens=6):
    sampling = SamplingParams(
        temperature=0, max_tokens=tokens, logprobs=VOCABULARY, ignore_eos=True, detokenize=False
    )
    return llm.generate([{"prompt_token_ids": p} for p in prompts], sampling, use_tqdm=False)


def worst_error(model, results):
    """Of any generated token's logits, as a share of their norm."""
    errors = []
    for result in results:
        (output,) = result.outputs
        with torch.no_grad():
            tokens = torch.tensor([[*result.prompt_token_ids, *output.token_ids[:-1]]])
            exact = model(tokens, use_cache=False).logits[0, -len(output.token_ids) :]
        got = torch.tensor([[row[i].logprob for i in range(VOCABULARY)] for row in output.logprobs])
        got, exact = (each - each.mean(-1, keepdim=True) for each in (got, exact))
        errors.append((got - exact).norm(dim=-1) / exact.norm(dim=-1))
    return torch.cat(errors).max().item()
