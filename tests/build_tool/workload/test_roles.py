"""Coverage is proved for each role of each layer, and the output says which were not."""

import json

import pytest

from cubinet_build.workload.models.reading import read_model

from ..project import FAMILY, name
from .model_configs import (
    ALIBI,
    DEEPSEEK_V3,
    DEEPSEEK_V32,
    HYBRIDS,
    LLAMA_8B,
    MINIMAX,
    QWEN3_NEXT,
    SCANS,
    TRANSFORMERS,
)

BAMBA = SCANS["bamba"][0]
CHECK = "check artifacts --model m.json --arch 80"
PLAN = "build --dry-run --model m.json --arch 80"


def prepare(project, config, *claims):
    """Saves the model, and has the tiny family make the claims on each of its layers."""
    project.write("m.json", json.dumps(config))
    loop = "def model_needs(model):\n  for layer in model.layers:"
    if claims:
        project.write("kernels/tiny/hooks.py", "\n    ".join([loop, *claims]))


def refusal(result):
    """The lines after its heading. `check` prints them as its result, and a build as an error."""
    lines = result.stdout.splitlines()[:-1] or result.stderr.splitlines()
    return [line.removeprefix("refused  ").removesuffix(" [m.json]") for line in lines[1:]]


def families(result):
    return sorted(line.partition(":")[0] for line in result.stdout.splitlines())


@pytest.mark.parametrize(
    ("config", "roles"),
    [
        (LLAMA_8B, "prefill decode draft beam"),
        (DEEPSEEK_V3, "prefill decode draft beam"),
        (DEEPSEEK_V32, "prefill decode draft beam indexer"),
        (BAMBA, "prefill decode convolution draft"),
        (QWEN3_NEXT, "prefill decode convolution draft"),
        (HYBRIDS["kimi-linear"][0], "prefill decode convolution draft"),
        (HYBRIDS["minimax-01"][0], "prefill decode draft"),
        (HYBRIDS["lfm2"][0], "convolution draft"),
        (LLAMA_8B | {"use_bidirectional_attention": True}, "prefill"),
    ],
)
def test_each_kind_of_layer_has_its_roles(project, config, roles):
    model = read_model(str(project.write("m.json", json.dumps(config))), 1, [])
    assert model.layers[0].roles == tuple(roles.split())


def test_a_build_names_the_family_of_each_role(project, command):
    prepare(project, BAMBA)
    assert command(project, f"{PLAN} --drafts --beams").stderr.splitlines() == [
        "prefill in the Mamba-2 layers of m.json: by chunk_scan",
        "decode in the Mamba-2 layers of m.json: by scan_step",
        "convolution in the Mamba-2 layers of m.json: by causal_conv and causal_conv_step",
        "draft in the Mamba-2 layers of m.json: by scan_step",
        "prefill in the attention layers of m.json: by prefill_attention",
        "decode in the attention layers of m.json: by decode_attention",
        "draft in the attention layers of m.json: by decode_attention",
        "beam in the attention layers of m.json: by decode_attention",
    ]


def test_layers_of_one_kind_are_told_apart(project, command):
    prepare(project, TRANSFORMERS["gemma-4"][0])
    notes = command(project, f"{PLAN} --roles decode").stderr
    assert "decode in the attention layers (8 heads of 512 in 4 groups) of m.json" in notes


def test_heads_too_wide_for_prefill_leave_just_that_role_without_a_family(project, command):
    prepare(project, TRANSFORMERS["gemma-4"][0])
    heading, *lines = command(project, PLAN, status=1).stderr.splitlines()
    assert heading.endswith("m.json cannot be served whole:")
    assert lines == [
        "  prefill in the attention layers (8 heads of 512 in 4 groups) of m.json: "
        "no family has this role",
        "If other kernels do that work, give --roles decode",
    ]


def test_a_transformer_is_served_whole(project, command):
    prepare(project, LLAMA_8B)
    whole = families(command(project, f"{PLAN} --roles all"))
    assert whole == ["append_kv", "decode_attention", "prefill_attention"]


@pytest.mark.parametrize(
    "config",
    [
        DEEPSEEK_V32,
        DEEPSEEK_V3 | {"index_n_heads": 64},
        DEEPSEEK_V3 | {"layer_types": ["deepseek_sparse_attention"]},
        DEEPSEEK_V32 | {"layer_types": ["indexed_attention"]},
    ],
)
def test_the_indexer_of_sparse_attention_is_left_over(project, command, config):
    prepare(project, config)
    layers = "in the latent attention layers of m.json"
    assert command(project, PLAN, status=1).stderr.splitlines()[1:] == [
        f"  indexer {layers}: no family has this role",
        "If other kernels do that work, give --roles prefill,decode",
    ]
    assert command(project, f"{PLAN} --roles prefill,decode").stderr.splitlines() == [
        f"prefill {layers}: by latent_attention and prefill_attention",
        f"decode {layers}: by latent_attention",
        f"indexer {layers}: --roles leaves it out",
    ]


def test_a_prompt_whose_sizes_no_variant_has_is_left_over(project, command):
    prepare(project, DEEPSEEK_V3 | {"v_head_dim": 64})
    error = command(project, f"{PLAN} --roles all", status=1).stderr
    assert "prefill in the latent attention layers of m.json: no family has this role" in error


def test_roles_narrows_the_build_and_says_so(project, command):
    prepare(project, BAMBA)
    result = command(project, f"{PLAN} --roles decode")
    assert families(result) == ["decode_attention", "scan_step"]
    assert "prefill in the Mamba-2 layers of m.json: --roles leaves it out" in result.stderr
    prepare(project, LLAMA_8B)
    (variant,) = command(project, f"{PLAN} --roles Draft").stdout.splitlines()
    assert "mode=draft" in variant


@pytest.mark.parametrize("line", [PLAN, CHECK])
def test_each_role_that_counts_must_have_a_family(built, command, line):
    prepare(built, ALIBI, "yield layer, {}, 'decode'")
    command(built, f"{line} --roles decode")
    narrower = "If other kernels do that work, give --roles decode"
    for options, role, advice in [
        ("", "prefill", [narrower]),
        ("--roles all", "prefill", [narrower]),
        ("--roles prefill", "prefill", []),
        ("--roles decode,beam", "beam", []),
        ("--roles decode --drafts", "draft", []),
    ]:
        result = command(built, f"{line} {options}", status=1)
        left_over = f"  {role} in the ALiBi attention layers of m.json: no family has this role"
        assert refusal(result) == [left_over, *advice]


def test_impossible_roles_are_named(project, command):
    prepare(project, LLAMA_8B)
    assert "did you mean decode" in command(project, f"{PLAN} --roles decod", status=2).stderr
    assert "need --model" in command(project, "build --roles decode", status=2).stderr
    error = command(project, f"{PLAN} --roles convolution", status=1).stderr
    assert "its roles are prefill, decode" in error
    prepare(project, LLAMA_8B, "yield layer, {}, 'prefil'")
    assert "hooks.py: ValueError: 'prefil' is not a role" in command(project, PLAN, status=1).stderr


def test_a_narrowed_proof_says_so_and_a_whole_one_needs_every_variant(built, command):
    prepare(built, ALIBI, "yield layer, {}, 'decode'")
    assert command(built, f"{CHECK} --roles decode").stdout.splitlines()[1:] == [
        "proved   decode in the ALiBi attention layers of m.json: by tiny",
        "unproved prefill in the ALiBi attention layers of m.json: --roles leaves it out",
        "artifacts: covers 1 of 1 request, and proves 1 of 2 roles",
    ]
    hook = "model_needs = lambda model: [(model.layers[0], {'width': 2}, 'prefill')]"
    built.write("kernels/prompts/hooks.py", hook)
    built.write("kernels/prompts/family.toml", FAMILY)
    report = command(built, CHECK, status=1).stdout
    assert "of m.json: a variant of prompts is missing" in report
    assert "--add prompts:width=2" in report


def test_one_variant_may_play_several_roles(built, command):
    prepare(built, ALIBI, "yield layer, {}, *layer.roles")
    assert "proves 3 of 3 roles" in command(built, f"{CHECK} --roles all --beams").stdout
    assert "proves 0 of 2 roles" in command(built, f"{CHECK} --arch 90", status=1).stdout


def test_a_role_is_proved_only_for_every_combination_of_the_options(built, command):
    only_16_bits = "if not model.cache_dtype: yield layer, {}, 'prefill'"
    prepare(built, ALIBI, "yield layer, {}, 'decode'", only_16_bits)
    assert "proves 2 of 2" in command(built, CHECK).stdout
    report = command(built, f"{CHECK} --cache-dtype auto,fp8", status=1).stdout
    assert "no family has this role with dtype=bf16,cache_dtype=fp8_e4m3" in report


def test_a_variant_without_a_role_is_needed_and_proves_none(built, command):
    prepare(built, ALIBI, "yield layer, {}, 'decode'", "yield layer, {'width': 2}")
    assert "model_needs names no role in tiny" in command(built, CHECK, status=1).stdout
    report = command(built, f"{CHECK} --roles decode").stdout
    assert "covers 2 of 2 requests, and proves 1 of 2 roles" in report


@pytest.mark.parametrize("line", [PLAN, CHECK])
def test_a_size_that_no_variant_has_leaves_just_its_roles_over(built, command, line):
    prepare(built, BAMBA | {"mamba_d_conv": 5})
    assert refusal(command(built, line, status=1)) == [
        "  convolution in the Mamba-2 layers of m.json: it needs causal_conv with width=5, "
        "but width must be one of 2, 3, 4",
        "If other kernels do that work, give --roles prefill,decode",
    ]
    command(built, f"{PLAN} --roles prefill,decode")


def test_a_variant_without_a_layer_follows_its_roles(project, command):
    prepare(project, LLAMA_8B, "yield None, {'width': 2}, 'prefill'", "yield None, {'width': 3}")
    assert {name(2), name(3)} < set(command(project, PLAN).stdout.splitlines())
    narrowed = command(project, f"{PLAN} --roles decode").stdout
    assert name(3) in narrowed
    assert name(2) not in narrowed


def test_serving_a_hybrids_linear_layers_does_not_prove_its_attention(built, command):
    prepare(built, MINIMAX, "if layer.kind == 'linear attention': yield layer, {}, *layer.roles")
    report = command(built, CHECK, status=1).stdout
    assert "missing  decode_attention:head_dim=128," in report
    assert "unproved decode in the attention layers" in report


def test_a_layer_with_no_role_served_is_refused_whatever_is_asked_for(project, command):
    prepare(project, MINIMAX, "yield layer, {}, 'draft'")
    for options in ("", "--roles decode"):
        error = command(project, f"{PLAN} {options}", status=1).stderr
        assert "no family runs its linear attention layers" in error


def test_a_convolution_verifies_drafts_alone_only_where_it_is_the_whole_layer(project, command):
    prepare(project, QWEN3_NEXT)
    notes = command(project, f"{PLAN} --drafts").stderr
    assert "draft in the gated delta rule layers of m.json: by gated_delta_step\n" in notes
    prepare(project, HYBRIDS["lfm2"][0])
    notes = command(project, f"{PLAN} --drafts").stderr
    assert "draft in the convolution layers of m.json: by causal_conv_step\n" in notes
