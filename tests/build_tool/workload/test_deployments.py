"""`[[model]]` blocks, engines, and what a catalog records of them."""

import json
import re

import pytest

from ..project import QUICKEST, name, snapshot
from .model_configs import (
    ALIBI,
    DEEPSEEK_V3,
    DEEPSEEK_V32,
    LLAMA_8B,
    QWEN3_NEXT,
    SCANS,
    TRANSFORMERS,
)
from .test_coverage import fill_gaps
from .test_models import FP8_SCHEME, HOOKS, attention, prompts

BUILD = f"build --compiler {QUICKEST}"
# The tiny family runs these models, with a width of rank / tp.
FLEET = """
[[model]]
name = "m/wide.json"
archs = "h100"
tp = 2

[[model]]
name = "m/narrow/config.json"
engine = "vLLM"
"""
BUILT_FOR = [
    {"model": "narrow", "archs": ["sm_80"], "engine": "vllm"},
    {"model": "wide.json", "archs": ["sm_90"], "tp": 2},
]


def append(project, text):
    project.write("cubinet.toml", (project.folder / "cubinet.toml").read_text() + text)


@pytest.fixture
def fleet(built):
    """Its catalog has only the variants of [[tiny]] so far."""
    built.write("kernels/tiny/hooks.py", HOOKS)
    built.write("m/wide.json", json.dumps(ALIBI | {"rank": 8}))
    built.write("m/narrow/config.json", json.dumps(ALIBI | {"rank": 3}))
    append(built, FLEET)
    return built


@pytest.fixture
def plan(project, dry_run):
    def run(config, options, status=0):
        project.write("m.json", json.dumps(config))
        result = dry_run("--model", "m.json", "--arch", "h100", *options.split(), status=status)
        return result.stderr if status else sorted(result.stdout.splitlines())

    return run


def built_for(project, command, catalog="artifacts"):
    return json.loads(command(project, f"list {catalog} --json").stdout)["built_for"]


def test_each_block_has_its_own_settings_and_paths_start_at_the_file(project, dry_run):
    project.write("fleet/llama.json", json.dumps(LLAMA_8B))
    project.write("fleet/qwen.json", json.dumps(TRANSFORMERS["qwen2.5-7b"][0]))
    project.write(
        "fleet/all.toml",
        'archs = "h100"\n[[model]]\nname = "llama.json"\ntp = [4, 8]\nroles = "decode"\n'
        'page_size = [16, 64]\n[[model]]\nname = ["qwen.json"]\narchs = "a100"\n'
        'dtype = "half"\ncache_dtype = "fp8"\nroles = ["decode"]\n',
    )
    llama = [attention(), attention(page_size=64)]
    qwen = attention(dtype="fp16", cache_dtype="fp8_e4m3").replace("sm_90a", "sm_80")
    result = dry_run("fleet/all.toml")
    assert result.stdout.splitlines() == [*llama, qwen]
    assert "of llama.json (sm_90 tp=8 page_size=16,64 roles=decode): by" in result.stderr
    assert dry_run("fleet/all.toml", "--arch", "h100").stdout.splitlines() == llama


def test_one_file_is_built_recorded_and_proved(fleet, command):
    report = command(fleet, "check", status=1).stdout
    assert f"missing  {name(4, 'sm_90')}: no variant has these axes [m/wide.json]" in report
    assert f"covered  {name(1)}: by sm_80 [block tiny]" in report
    assert report.endswith("\n  cubinet build -o artifacts cubinet.toml --keep\n")

    command(fleet, BUILD)
    assert fleet.held() == [name(1), name(2), name(3), name(4, "sm_90a")]
    assert "covers 4 of 4 requests, and proves 4 of 4 roles" in command(fleet, "check").stdout
    assert built_for(fleet, command) == BUILT_FOR
    assert "built for wide.json on sm_90 with tp=2\n" in command(fleet, "list artifacts").stdout
    command(fleet, "report artifacts")
    assert "<li>narrow on sm_80 with engine=vllm</li>" in (fleet.folder / "report.html").read_text()

    whole = snapshot(fleet.catalog)
    for line in f"{BUILD} --only width=3", f"rebuild artifacts --compiler {QUICKEST}":
        command(fleet, line)
        assert snapshot(fleet.catalog) == whole
    for arch in "a100", "h100":
        command(fleet, f"{BUILD} --arch {arch} -o {arch}")
    command(fleet, "merge h100 a100 -o joined")
    both = BUILT_FOR[0] | {"archs": ["sm_80", "sm_90"]}
    assert built_for(fleet, command, "joined") == [both, BUILT_FOR[1]]
    command(fleet, f"{BUILD} --only width=3 -o part")
    assert built_for(fleet, command, "part") == []


def test_check_goes_past_refusals_and_one_command_mends_the_rest(fleet, command):
    fleet.write("m/mamba.json", json.dumps({"model_type": "mamba"}))
    fleet.edit(
        "cubinet.toml", "[[tiny]]", '[[model]]\nname = ["m/mamba.json", "m/wide.jsn"]\n[[tiny]]'
    )
    fleet.cubin(1).write_bytes(b"rot")
    report = command(fleet, "check", status=1).stdout
    assert "no family runs its Mamba-1 layers [m/mamba.json]\n" in report
    assert "(did you mean m/wide.json?) [m/wide.jsn]\n" in report
    assert "; 2 refused\n" in report

    before = json.loads(command(fleet, "check --json", status=1).stdout)
    assert report.endswith(f"  {before['command']}\n")
    statuses = [request["status"] for request in before["requests"]]
    assert statuses == ["missing", "missing", "covered", "damaged"]
    fill_gaps(fleet, report)
    after = json.loads(command(fleet, "check --json", status=1).stdout)
    assert {request["status"] for request in after["requests"]} == {"covered"}
    assert {role["status"] for role in after["roles"]} == {"proved"}
    assert [refusal["origin"] for refusal in after["refused"]] == ["m/mamba.json", "m/wide.jsn"]
    assert (after["passed"], after["command"]) == (False, None)
    assert len(fleet.held()) == 4
    assert "2 workloads were refused" in command(fleet, BUILD, status=1).stderr


def test_the_gaps_of_a_wheel_are_mended_in_a_copy(fleet, command):
    wheel = command(fleet, "pack artifacts --version 1").stdout.strip()
    fill_gaps(fleet, command(fleet, f"check {wheel}", status=1).stdout)
    command(fleet, "check cubinet_catalog-1-mended")


def test_the_command_has_the_folders_of_a_matrix_that_a_build_would_not_find(built, command):
    (built.folder / "kernels/include").rename(built.folder / "headers")
    built.edit("cubinet.toml", "[build]", '[build]\ninclude = "headers"').rename(
        built.folder / "fleet.toml"
    )
    built.cubin(1).write_bytes(b"rot")
    report = json.loads(command(built, "check artifacts fleet.toml --json", status=1).stdout)
    command(built, report["command"].removeprefix("cubinet "))
    command(built, "check artifacts fleet.toml")
    command(built, "rebuild artifacts --templates kernels --include headers")


def test_options_take_the_place_of_a_matrix_that_is_not_named(fleet, command):
    model = "--model m/wide.json --tp 8 --arch a100"
    assert "covers 1 of 1" in command(fleet, f"check artifacts {model}").stdout
    assert "covers 3 of 4" in command(fleet, f"check artifacts cubinet.toml {model}", 1).stdout
    assert "is a matrix" in command(fleet, "check cubinet.toml", status=2).stderr
    assert "need --model" in command(fleet, "check --tp 2", status=2).stderr


def test_a_block_is_advised_in_its_own_words(project, dry_run):
    project.write("sparse.json", json.dumps(DEEPSEEK_V32))
    unsettled = {"torch_dtype": None, "quantization_config": FP8_SCHEME}
    project.write("llama.json", json.dumps(LLAMA_8B | unsettled))
    append(project, '[[model]]\nname = "llama.json"\ntp = 3\n[[model]]\nname = "sparse.json"\n')
    refusals = dry_run(status=1).stderr
    assert "`tp` may be 1, 2, 4" in refusals

    project.edit("cubinet.toml", "tp = 3", "tp = 4")
    append(project, re.search("give `(.*)`", refusals)[1])
    notes = dry_run().stderr
    for advice in "`dtype` picks one", "`cache_dtype` picks one", "`roles` leaves it out":
        assert advice in notes
    assert "--" not in refusals + notes


def test_a_family_named_model_keeps_its_blocks(project, dry_run):
    (project.folder / "kernels/tiny").rename(project.folder / "kernels/model")
    project.edit("cubinet.toml", "[[tiny]]", "[[model]]")
    assert dry_run().stdout.count("model:width=") == 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("tp = 2", "missing required field `name`"),
        ('name = "m"\npagesize = 1', "did you mean page_size?"),
        ("name = []", "name: the list is empty"),
        ('name = "m"\ntp = 0', "Expected `int` >= 1"),
        ('name = "m"\npage_size = 0', "page_size must be at least 1"),
        ('name = "m"\narchs = "h1000"', "archs: 'h1000' is not an architecture"),
        ('name = "m"\nroles = "decoding"', "did you mean decode?"),
        ('name = "m"\nengine = "sglang"', "'sglang' is not an engine"),
        ('name = "m"\nengine = "vllm"\npage_size = "contiguous"', "always paged"),
        ('name = "m"\nengine = "transformers"\npage_size = 16', "always 1, never 16"),
        ('name = "m"\nengine = "transformers"\ncache_dtype = "fp8"', "always same"),
        (f'name = "m"\ntp = {[*range(1, 1002)]}', "may have 1,000 deployments"),
        (f'name = "m"\npage_size = {[*range(1, 22)]}', "the limit is 20"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_block_is_named(project, dry_run, lines, message):
    append(project, f"[[model]]\n{lines}\n")
    errors = dry_run(status=1).stderr
    assert "cubinet.toml: [[model]]" in errors
    assert message in errors


def test_transformers_needs_only_what_its_adapter_calls(plan):
    config = LLAMA_8B | {"quantization_config": FP8_SCHEME}
    expected = [attention(page_size=1), prompts()[1]]
    for options in "", "--drafts --beams", "--roles decode --drafts":
        assert plan(config, f"--engine transformers {options}") == expected
    families = [line.partition(":")[0] for line in plan(DEEPSEEK_V3, "--engine transformers")]
    assert families == ["latent_attention", "prefill_attention"]


def test_vllm_follows_the_checkpoint_and_writes_the_cache_apart(plan):
    config = LLAMA_8B | {"quantization_config": FP8_SCHEME}
    expected = [prompts(cache_dtype="fp8_e4m3")[0], attention(128, 64, cache_dtype="fp8_e4m3")]
    assert plan(config, "--engine vllm --roles decode --beams") == expected
    assert attention(256, "any") in plan(QWEN3_NEXT, "--engine vllm")
    assert attention(256, 32) in plan(QWEN3_NEXT, "--engine vllm --page-size 32")
    sparse = "--roles decode --cache-dtype fp8"
    assert plan(DEEPSEEK_V32, sparse)
    assert "656 bytes" in plan(DEEPSEEK_V32, f"{sparse} --engine vllm", status=1)


def test_only_kv_heads_and_a_single_group_are_repeated_among_gpus(plan):
    eight_groups = SCANS["codestral-mamba"][0]
    assert "in 8 groups. --tp may be 1, 2, 4, 8\n" in plan(eight_groups, "--tp 16", status=1)
    assert plan(eight_groups | {"n_groups": 1}, "--tp 16")
    assert plan(LLAMA_8B, "--tp 16 --engine vllm")
    assert "may be 1, 2, 4, 8\n" in plan(LLAMA_8B, "--tp 16 --engine transformers", status=1)
