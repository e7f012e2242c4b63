"""`--model`: from a config to just the variants that it needs, or to a refusal."""

import json
import re
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cubinet_build.errors import BuildError
from cubinet_build.workload.models.reading import read_model

from ..project import name
from .model_configs import (
    ALIBI,
    DEEPSEEK_V3,
    DELTA_RULES,
    HYBRIDS,
    LATENTS,
    LFM2,
    LLAMA_8B,
    QWEN3_NEXT,
    REFUSED,
    SCANS,
    TRANSFORMERS,
    multimodal,
)

HOOKS = """\
def model_needs(model):
    for layer in model.layers:
        if layer.kind == "ALiBi attention":
            yield layer, {"width": model.config["rank"] // model.tp}, *layer.roles
"""


def attention(head_dim=128, page_size=16, dtype="bf16", cache_dtype="same", mode="decode"):
    axes = ",".join(f"{axis}={value}" for axis, value in locals().items())
    return f"decode_attention:{axes} for sm_90a"


def prompts(head_dim=128, dtype="bf16", cache_dtype="same"):
    types = f"dtype={dtype},cache_dtype={cache_dtype} for sm_90a"
    return [f"append_kv:{types}", f"prefill_attention:head_dim={head_dim},value_dim=same,{types}"]


def convolutions(width=4):
    families = "causal_conv", "causal_conv_step"
    return [f"{family}:width={width},dtype=bf16 for sm_90a" for family in families]


def without_prompts(output):
    """Those variants have tests of their own."""
    families = "append_kv:", "prefill_attention:"
    return [line for line in output.splitlines() if not line.startswith(families)]


@pytest.fixture
def plan(project, dry_run):
    def run(config, *options, status=0, whole=False):
        project.write("m/config.json", config if isinstance(config, str) else json.dumps(config))
        result = dry_run("--model", "m", "--arch", "90a", *options, status=status)
        if status:
            return result.stderr
        return sorted(result.stdout.splitlines()) if whole else without_prompts(result.stdout)

    return run


@pytest.mark.parametrize(("config", "head_dims"), TRANSFORMERS.values(), ids=TRANSFORMERS)
def test_a_transformer_needs_a_decode_and_a_prefill_for_each_size_of_head(plan, config, head_dims):
    assert plan(config, "--roles", "decode", whole=True) == sorted(map(attention, head_dims))
    if max(head_dims) <= 256:
        for_prompts = {variant for size in head_dims for variant in prompts(size)}
        assert plan(config, whole=True) == sorted([*map(attention, head_dims), *for_prompts])


def test_prompts_need_variants_for_each_type_but_not_for_each_page_size(plan):
    options = "--dtype", "fp16", "--cache-dtype", "auto,int8", "--page-size", "16,48"
    assert plan(LLAMA_8B, *options, "--roles", "prefill", whole=True) == sorted(
        [*prompts(dtype="fp16"), *prompts(dtype="fp16", cache_dtype="int8")]
    )


def test_a_llama_catalog_for_one_gpu_stays_under_1_mb(plan, build_variants):
    """In fp16, whose cubins other tests compile anyway."""
    variants = {}
    for line in plan(LLAMA_8B, "--dtype", "fp16", whole=True):
        family, axes = line.removesuffix(" for sm_90a").split(":")
        variants[family] = [dict(axis.split("=") for axis in axes.split(","))]
    assert len(variants) == 3
    files = build_variants("sm_90a", variants).rglob("*.*")
    assert sum(file.stat().st_size for file in files) < 1_000_000


def latent_variants(latents=(512, 64), heads=(192, 128), cache_dtype="same"):
    types = f"dtype=bf16,cache_dtype={cache_dtype}"
    variants = [
        f"append_kv:{types}",
        "latent_attention:latent_dim={},rope_dim={},".format(*latents) + types,
        "merge_attention:dtype=bf16",
        "prefill_attention:head_dim={},value_dim={},dtype=bf16,cache_dtype=same".format(*heads),
    ]
    return [f"{variant} for sm_90a" for variant in variants]


@pytest.mark.parametrize(("config", "latents", "heads"), LATENTS.values(), ids=LATENTS)
def test_latent_attention_is_served_whole(plan, config, latents, heads):
    options = "--roles", "all", "--drafts", "--beams", "--tp", "4", "--page-size", "1,48"
    assert plan(config, *options, whole=True) == latent_variants(latents, heads)


def test_an_fp8_cache_of_latents_leaves_the_prompts_keys_in_16_bits(plan):
    fp8 = latent_variants(cache_dtype="fp8_e4m3")
    assert plan(DEEPSEEK_V3, "--cache-dtype", "fp8", whole=True) == fp8
    assert "cache_dtype must be one of" in plan(DEEPSEEK_V3, "--cache-dtype", "int8", status=1)


def test_a_step_of_latent_attention_needs_append_too(plan):
    assert plan(DEEPSEEK_V3, "--roles", "decode", whole=True) == latent_variants()[:2]


def test_latent_heads_are_split_among_gpus_and_the_cache_is_not(plan):
    error = plan(LATENTS["minicpm3"][0], "--tp", "16", status=1)
    assert "have 40 heads. --tp may be 1, 2, 4, 5, 8, 10, 20, 40" in error


@pytest.mark.parametrize(("config", "scan", "head_dim"), SCANS.values(), ids=SCANS)
def test_mamba_2_and_its_hybrids_are_served_whole(plan, config, scan, head_dim):
    expected = [attention(head_dim), *prompts(head_dim)] if head_dim else []
    for family in ("chunk_scan", "scan_step") if scan else ():
        expected.append(f"{family}:head_dim={scan[0]},state_size={scan[1]},dtype=bf16 for sm_90a")
    expected += convolutions() if scan else []
    assert plan(config, whole=True) == sorted(expected)
    expected += [attention(head_dim, mode="draft")] if head_dim else []
    assert plan(config, "--drafts", whole=True) == sorted(expected)


def test_each_convolution_has_its_own_width(plan):
    config = SCANS["mamba2attn"][0] | {"ssm_cfg": {"layer": "Mamba2", "d_conv": 3}}
    config["attn_cfg"] = config["attn_cfg"] | {"d_conv": 2}
    widths = plan(config, "--roles", "convolution", whole=True)
    assert widths == sorted([*convolutions(2), *convolutions(3)])


@pytest.mark.parametrize(("config", "rule", "width"), DELTA_RULES.values(), ids=DELTA_RULES)
def test_the_gated_delta_rule_is_served_whole(plan, config, rule, width):
    axes = "key_dim={},value_dim={},dtype=bf16,decay={} for sm_90a".format(*rule)
    expected = [*convolutions(width), f"gated_delta_scan:{axes}", f"gated_delta_step:{axes}"]
    for options in (), ("--drafts", "--tp", "8"):
        variants = plan(config, *options, whole=True)
        assert [v for v in variants if v.startswith(("causal", "gated"))] == expected


def test_a_hybrid_needs_its_attention_too(plan):
    assert {attention(256), *prompts(256)} < set(plan(QWEN3_NEXT, whole=True))
    assert set(latent_variants()) < set(plan(HYBRIDS["kimi-linear"][0], whole=True))
    assert plan(LFM2, "--drafts", whole=True) == sorted(
        [*convolutions(3), attention(64), attention(64, mode="draft"), *prompts(64)]
    )


def test_the_delta_rules_heads_must_split_among_gpus(plan):
    config = QWEN3_NEXT | {"linear_num_key_heads": 6, "linear_num_value_heads": 24}
    error = plan(config, "--tp", "4", status=1)
    assert "gated delta rule layers have 24 heads in 6 groups. --tp may be 1, 2\n" in error


@pytest.mark.parametrize(("config", "reason"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_served_is_refused(plan, config, reason):
    assert reason in plan(config, status=1)


@pytest.mark.parametrize(("config", "layers"), HYBRIDS.values(), ids=HYBRIDS)
def test_a_hybrid_lists_all_its_layers(project, config, layers):
    model = read_model(str(project.write("c.json", json.dumps(config))), 1, [])
    assert {layer.kind: layer.head_dim for layer in model.layers} == layers


@pytest.mark.parametrize(
    ("outer", "inner", "dtype"),
    [("float16", "bfloat16", "fp16"), ("bfloat16", "float32", "bf16"), (None, "float16", "fp16")],
)
def test_the_outermost_dtype_wins(plan, outer, inner, dtype):
    llava = multimodal("llava_next", model_type="mistral", dtype=inner) | {"torch_dtype": outer}
    assert plan(llava) == [attention(dtype=dtype)]


FP8_SCHEME = {"kv_cache_scheme": {"num_bits": 8, "type": "float", "dynamic": False}}
MODELOPT = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
BOTH_CACHES = [attention(), attention(cache_dtype="fp8_e4m3")]


@pytest.mark.parametrize(
    "config",
    [
        LLAMA_8B | {"quantization_config": FP8_SCHEME},
        LLAMA_8B | {"compression_config": FP8_SCHEME},
        LLAMA_8B | {"quantization_config": {"kv_cache_scheme": "FP8"}},
        LLAMA_8B | {"quantization_config": {"kv_cache_scheme": {"num_bits": 8.0, "type": "FLOAT"}}},
        LLAMA_8B | {"quantization_config": MODELOPT},
        multimodal("llava", **LLAMA_8B) | {"quantization_config": FP8_SCHEME},
        multimodal("llava", **LLAMA_8B, quantization_config=FP8_SCHEME),
    ],
)
def test_a_declared_fp8_cache_counts_unless_the_option_says_otherwise(plan, config):
    assert plan(config) == plan(config, "--cache-dtype", "auto") == BOTH_CACHES
    assert plan(config, "--cache-dtype", "same") == BOTH_CACHES[:1]
    assert plan(config, "--cache-dtype", "fp8") == BOTH_CACHES[1:]


def test_modelopts_own_file_declares_a_cache_too(project, plan):
    project.write("m/hf_quant_config.json", json.dumps(MODELOPT))
    assert plan(LLAMA_8B) == BOTH_CACHES
    assert plan(LLAMA_8B | {"quantization_config": {"kv_cache_scheme": None}}) == [attention()]


def test_a_declared_cache_of_another_type_gets_a_note(project, dry_run):
    scheme = {"kv_cache_scheme": {"num_bits": 4, "type": "float"}}
    project.write("c.json", json.dumps(LLAMA_8B | {"quantization_config": scheme}))
    result = dry_run("--model", "c.json", "--arch", "90a")
    assert without_prompts(result.stdout) == [attention()]
    assert "a KV cache of fp4, which is not counted" in result.stderr


def test_the_options_multiply_and_mean_the_same_however_spelt(plan):
    options = ["--page-size", "64,48", "--cache-dtype", "FP8", "--cache-dtype", "bfloat16"]
    assert sorted(plan(LLAMA_8B, "--tp", "16", "--drafts", "--beams", *options)) == sorted(
        attention(page_size=page_size, cache_dtype=cache_dtype, mode=mode)
        for page_size in (64, "any")
        for cache_dtype in ("fp8_e4m3", "same")
        for mode in ("decode", "draft", "beam")
    )
    assert plan(LLAMA_8B, "--dtype", "half", "--cache-dtype", "auto") == [attention(dtype="fp16")]
    assert plan(LLAMA_8B, "--dtype", "auto") == [attention()]


def test_impossible_options_are_named(plan, dry_run):
    assert "--tp may be 1, 2, 4, 8, 16, 32" in plan(LLAMA_8B, "--tp", "3", status=1)
    assert "cache_dtype must be one of" in plan(LLAMA_8B, "--cache-dtype", "fp8_e5m2", status=1)
    assert "at least 1" in plan(LLAMA_8B, "--page-size", "0", status=2)
    assert "needs sm_80 or later" in plan(LLAMA_8B, "--arch", "75", status=1)
    assert "need --model" in dry_run("--drafts", status=2).stderr


@pytest.mark.parametrize("gpu", ["90", "h100"])
def test_a_gpu_gets_its_fastest_code(project, dry_run, gpu):
    project.write("c.json", json.dumps(LLAMA_8B))
    assert without_prompts(dry_run("--model", "c.json", "--arch", gpu).stdout) == [attention()]


def test_what_is_assumed_is_said(project, dry_run):
    project.write("c.json", json.dumps(LLAMA_8B | {"torch_dtype": "float32", "model_type": "new"}))
    result = dry_run("--model", "c.json")
    assert re.findall(r"decode.*,dtype=(\w+).* for sm_80", result.stdout) == ["bf16", "fp16"]
    assert "--dtype picks one" in result.stderr
    assert "'new' is not a known one" in result.stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "one JSON object"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("[" * 100_000, "nested too deeply"),
        ({"vocab_size": 5}, "has no num_attention_heads"),
        ({"n_head": 4}, "has no hidden_size"),
        (LLAMA_8B | {"num_attention_heads": 0}, "num_attention_heads must be a positive integer"),
        (LLAMA_8B | {"head_dim": "128"}, 'head_dim must be a positive integer, not "128"'),
        (LLAMA_8B | {"hidden_size": 4097}, "4097 is no multiple of 32 heads"),
        (LLAMA_8B | {"num_key_value_heads": 5}, "cannot share 5 KV heads"),
        (LLAMA_8B | {"model_type": ["llama"]}, "model_type must be a string"),
        (LLAMA_8B | {"quantization_config": "fp8"}, "quantization_config must be an object"),
        (LLAMA_8B | {"quantization_config": {"kv_cache_scheme": {"type": "e4m3"}}}, "type must be"),
    ],
    ids=range(13),
)
def test_a_bad_config_is_named(plan, config, message):
    assert message in plan(config, status=1)


_TABLES = DELTA_RULES, TRANSFORMERS, LATENTS, SCANS, HYBRIDS, REFUSED
_CONFIGS = [case[0] for cases in _TABLES for case in cases.values()]
_JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(_CONFIGS), st.data(), _JUNK)
def test_a_spoilt_field_gives_layers_or_an_error(tmp_path, config, data, junk):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config | {data.draw(st.sampled_from(sorted(config))): junk}))
    try:
        assert read_model(str(path), 1, []).layers
    except BuildError as error:
        assert str(path) in str(error)


def test_a_family_of_ones_own_can_serve_other_layers(project, plan):
    project.write("kernels/tiny/hooks.py", HOOKS)
    assert plan(ALIBI | {"rank": 8}, "--tp", "2") == [name(4, "sm_90a")]
    assert plan(LLAMA_8B) == [attention()]
    assert re.search(r"TypeError.*hooks.py, line 4", plan(ALIBI | {"rank": "eight"}, status=1))


def test_a_hub_name_is_read_from_the_hubs_cache(project):
    pytest.importorskip("huggingface_hub")
    repository = "hub/models--acme--llama"
    for revision, commit, width in (("main", "a" * 40, 4096), ("v2", "b" * 40, 2048)):
        project.write(f"{repository}/refs/{revision}", commit)
        config = json.dumps(LLAMA_8B | {"hidden_size": width})
        project.write(f"{repository}/snapshots/{commit}/config.json", config)
    project.write(f"{repository}/snapshots/{commit}/hf_quant_config.json", json.dumps(MODELOPT))
    project.environment |= {"HF_HUB_CACHE": str(project.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    build = ["build", "--dry-run", "--arch", "90a", "--model"]
    output = project.run(*build, "acme/llama", "--model", "acme/llama@v2").stdout
    assert without_prompts(output) == [
        attention(128),
        attention(64),
        attention(64, 16, "bf16", "fp8_e4m3"),
    ]
    assert "the hub did not give" in project.run(*build, "acme/absent", status=1).stderr


def test_a_model_that_is_nowhere_is_named(dry_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "cubinet[hub]" in dry_run("--model", "acme/llama", status=1).stderr
    assert "has no config.json" in dry_run("--model", "kernels", status=1).stderr
    for path in ("./llama", "llama/config.json", "/srv/llama", ""):
        assert "is not a file" in dry_run("--model", path, status=2).stderr
