"""Being found, being chosen, and what is refused before the first request."""

import importlib.metadata
import logging
import os
import pickle
import shlex
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

import torch
from vllm.config import AttentionConfig
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum
from vllm.v1.attention.selector import get_attn_backend

import cubinet.vllm
from cubinet import ArgumentError, CatalogError, KernelNotFound

from .layers import NAME, bind_cache, building, configured
from .test_latent import latent_layer

LOAD_PLUGINS = """
import sys
from vllm.plugins import load_general_plugins
from vllm.v1.attention.backends.registry import AttentionBackendEnum
before = {*sys.modules}
load_general_plugins()
print(AttentionBackendEnum.CUBINET.name, *(m for m in {*sys.modules} - before if "cubinet" in m))
print(*(m for m in sys.modules if m.startswith("vllm.model_executor.layers.mamba.")))
"""


def test_the_entry_point_only_adds_a_name():
    if not importlib.metadata.entry_points(group="vllm.general_plugins", name="cubinet"):
        pytest.skip("needs cubinet installed, and not just on the path")
    environment = os.environ | {"CUBINET_VLLM_RECURRENT": "", "VLLM_LOGGING_LEVEL": "ERROR"}
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD_PLUGINS], env=environment, text=True
    )
    assert "CUBINET" in output.split() and "cubinet.vllm" in output.split()
    assert "cubinet.vllm." not in output and "mamba_mixer2" not in output


@pytest.mark.parametrize("field", ["backend", "mla_prefill_backend"])
def test_a_spawned_process_unpickles_the_name_before_it_loads_plugins(field):
    cubinet.vllm.register()
    code = f"import pickle, sys; print(pickle.load(sys.stdin.buffer).{field}.get_path())"
    pickled = pickle.dumps(AttentionConfig(**{field: "CUBINET"}))
    assert b"cubinet.vllm._" in subprocess.check_output([sys.executable, "-c", code], input=pickled)


def test_one_name_serves_both_kinds_of_layer_in_any_order(runtime, device):
    with configured(device):
        for size, is_latent in (576, True), (64, False), (320, True), (256, False):
            backend = get_attn_backend(size, torch.bfloat16, "auto", use_mla=is_latent)
            assert (backend.get_name(), backend.is_mla()) == ("CUBINET", is_latent)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"head_size": 512}, "head_size not supported"),
        ({"head_size": 100}, "head_size not supported"),
        ({"dtype": torch.float32}, "dtype not supported"),
        ({"kv_cache_dtype": "float16"}, "the model's type or fp8_e4m3, not float16"),
        ({"kv_cache_dtype": "fp8_e5m2"}, "not fp8_e5m2"),
        ({"use_mm_prefix": True}, "multimodal token full attention"),
        ({"use_mla": True, "head_size": 576, "kv_cache_dtype": "fp8_ds_mla"}, "656 bytes"),
        ({"use_mla": True, "head_size": 576, "use_sparse": True}, "sparse not supported"),
        ({"use_mla": True, "head_size": 576, "has_sliding_window": True}, "sliding window"),
    ],
)
def test_selection_refuses_by_name(changes, reason, runtime, device):
    layer = {"head_size": 128, "dtype": torch.bfloat16, "kv_cache_dtype": "auto"}
    with configured(device), pytest.raises(ValueError, match=reason):
        get_attn_backend(**layer | changes)


@pytest.mark.parametrize(
    "setting", ["decode_context_parallel_size", "prefill_context_parallel_size"]
)
@pytest.mark.parametrize("size", [128, 576])
def test_context_parallelism_is_refused(setting, size, runtime, device):
    with configured(device) as config, pytest.raises(ValueError, match="CP not supported"):
        setattr(config.parallel_config, setting, 2)
        get_attn_backend(size, torch.bfloat16, "auto", use_mla=size == 576)


def test_layers_refuse_by_name(runtime, device):
    with configured(device) as config, building(config, device):
        with pytest.raises(ArgumentError, match="ALiBi"):
            Attention(2, 128, 1.0, alibi_slopes=[0.5, 0.25], prefix=NAME)
        with pytest.raises(ArgumentError, match="with dual_chunk"):
            Attention(2, 128, 1.0, dual_chunk=True, prefix=NAME)
        with pytest.raises(ArgumentError, match="latent attention with sinks"):
            latent_layer(config, device, sinks=torch.zeros(4))


def test_graphs_may_hold_any_batch(runtime, device):
    with configured(device) as config, building(config, device):
        builder = bind_cache(Attention(2, 128, 1.0, prefix=NAME), config, device, 2)
        assert builder.get_cudagraph_support(config, None) == AttentionCGSupport.ALWAYS


def test_latent_prompts_come_with_the_flag_unless_another_backend_is_named(runtime, device):
    with configured(device, "deepseek_v3") as config:
        assert latent_layer(config, device).prefill_backend.get_name() == "CUBINET"
    with configured(device, "deepseek_v3") as config:
        config.attention_config.mla_prefill_backend = MLAPrefillBackendEnum.CPU
        layer = latent_layer(config, device)
        assert layer.prefill_backend.get_name() != "CUBINET"
        assert "prefill_attention" not in dict(layer.impl.cubinet_needs(config, 16))


def test_without_a_catalog_the_error_says_how_to_build_one(runtime, device, monkeypatch):
    monkeypatch.delenv("CUBINET_CATALOG")
    with (
        configured(device) as config,
        building(config, device),
        pytest.raises(CatalogError, match="--engine vllm"),
    ):
        Attention(2, 128, 1.0, prefix=NAME)


def test_the_command_adds_all_that_is_missing(
    request, runtime, build_variants, device, tmp_path, monkeypatch
):
    arch = request.getfixturevalue("gpu_arch") if device == "cuda" else "sm_90a"
    catalog = shutil.copytree(build_variants(arch, {"causal_conv": [{}]}), tmp_path / "my catalog")
    monkeypatch.setenv("CUBINET_CATALOG", str(catalog))

    def start():
        with configured(device, drafts=2, block_size=64) as config, building(config, device):
            bind_cache(Attention(2, 128, 1.0, prefix=NAME), config, device, 2)

    with pytest.raises(KernelNotFound, match="lacks:") as caught:
        start()
    command = shlex.split(caught.value.command)
    assert command.count("--add") == 4
    subprocess.run([sys.executable, "-m", "cubinet_build", *command[1:]], check=True)
    monkeypatch.setenv("CUBINET_CATALOG", f"{catalog}/")  # as a new process would read it anew
    start()


def test_layers_that_other_kernels_run_are_named(runtime, device, caplog):
    logger = logging.getLogger("vllm.cubinet")
    with configured(device) as config, building(config, device):
        theirs = config.attention_config.backend.TRITON_ATTN.get_class()
        Attention(2, 128, 1.0, attn_backend=theirs, prefix="model.layers.7.attn")
        logger.addHandler(caplog.handler)
        try:
            bind_cache(Attention(2, 128, 1.0, prefix=NAME), config, device, 2)
        finally:
            logger.removeHandler(caplog.handler)
    assert "not on cubinet, in model.layers.7.attn" in caplog.text
