"""Traces, and `cubinet check`: each gap comes with the command that fills it."""

import json
import shlex

import pytest

import cubinet
from cubinet._format import spellings

from ..project import COMMAND, NVCC, name, needs_nvcc, needs_nvrtc
from .model_configs import ALIBI, LLAMA_8B
from .test_models import HOOKS


def write_trace(project, *requests):
    plain = {"family": "tiny", "axes": {}, "arch": "sm_80"}
    project.write(
        "trace.json", json.dumps({"format": 1, "requests": [plain | r for r in requests]})
    )


def fill_gaps(project, report):
    """With the one command that ends the report."""
    (line,) = report.partition("To fill the gaps:\n")[2].splitlines()
    project.execute(["sh", "-c", f'cubinet() {{ {shlex.join(COMMAND)} "$@"; }}; {line}'])


def test_a_recorded_trace_builds_just_what_was_asked_for(built, command):
    catalog = cubinet.Catalog.open(built.catalog)
    with cubinet.record() as trace:
        assert catalog.supports("tiny", {"width": 2}, arch="sm_80")
        assert not catalog.supports("tiny", {"width": 48}, arch="sm_90")
        assert not catalog.supports("tiny", {"dtype": "fp32"}, arch="sm_80")
        assert not catalog.supports("prefill", arch="sm_80")
    built.write("trace.json", trace.to_json())
    assert "covers 1 of 2" in command(built, "check artifacts --trace trace.json", status=1).stdout

    notes = built.build("--trace", "trace.json", "--replace").stderr
    assert built.held() == [name(2), name("any", "sm_90a")]
    assert "dtype must be one of" in notes
    assert "there is no family prefill" in notes
    report = command(built, "check artifacts --trace trace.json").stdout
    assert f"covered  {name(48, 'sm_90')}: by sm_90a, width=any" in report
    assert report.count("skipped") == 2


def test_a_trace_can_be_built_for_other_gpus(project, dry_run):
    write_trace(project, {"axes": {"width": 3}}, {"axes": {"width": "3"}, "arch": "sm_86"})
    result = dry_run("--trace", "trace.json", "--arch", "89,90a")
    assert result.stdout.splitlines() == [name(3, "sm_89"), name(3, "sm_90a")]


def test_a_call_that_nothing_could_serve_fails_the_build_and_the_check(built, command):
    invalid = '[[invalid]]\nwhen = { dtype = "fp16" }\nreason = "it overflows"\n[[kernels]]'
    built.edit("kernels/tiny/family.toml", "[[kernels]]", invalid)
    for axes, reason in [({"dtype": "fp16"}, "it overflows"), ({"depth": 1}, "no axis 'depth'")]:
        write_trace(built, {"axes": axes, "found": False})
        assert reason in command(built, "build --trace trace.json", status=1).stderr
        report = command(built, "check artifacts --trace trace.json", status=1).stdout
        assert reason in report
        assert "cubinet build" not in report


def test_the_catalog_records_a_familys_targets_and_invalid_variants(built):
    rule = '[[invalid]]\nwhen = { width = [4, 3], arch = 80 }\nreason = "no room"\n[axes.width]'
    built.edit("kernels/tiny/family.toml", "[axes.width]", f"archs = [80, 89]\n{rule}")
    built.build()
    family = built.manifest()["families"]["tiny"]
    assert family["archs"] == ["sm_80", "sm_89"]
    assert family["invalid"] == [
        {"when": {"width": [4, 3], "arch": ["sm_80"]}, "reason": "no room"}
    ]


def test_the_printed_commands_fill_a_models_gaps(built, command):
    (built.folder / "cubinet.toml").unlink()
    built.write("kernels/tiny/hooks.py", HOOKS)
    built.write("m.json", json.dumps(ALIBI | {"rank": 2}))
    check = "check artifacts --model m.json --arch 86 --arch 90 --templates kernels"
    report = command(built, check, status=1).stdout
    assert f"covered  {name(2, 'sm_86')}: by sm_80" in report
    assert f"missing  {name(2, 'sm_90')}: sm_80 does not run on sm_90" in report
    fill_gaps(built, report)
    assert "covers 2 of 2" in command(built, check).stdout
    assert built.held() == [name(1), name(2), name(2, "sm_90a")]


def test_a_family_that_the_catalog_lacks_gets_a_command_too(built, command):
    built.write("m.json", json.dumps(LLAMA_8B))
    report = command(built, "check artifacts --model m.json --arch 90 --page-size 7", status=1)
    assert " --add decode_attention:head_dim=128,page_size=any," in report.stdout


@needs_nvcc
@needs_nvrtc
@pytest.mark.skipif(NVCC and NVCC.least_driver < 13_000, reason="needs nvcc 13")
def test_an_old_driver_needs_cuda_12(project, command):
    project.build("--only", "width=1", compiler="nvcc")
    write_trace(project, {})
    check = "check artifacts --trace trace.json"
    for driver in ("580.65.06", "13.0", "R590", "13000"):
        command(project, f"{check} --driver {driver}")
    for driver in ("12.4", "550.54.15"):
        report = command(project, f"{check} --driver {driver}", status=1).stdout
        assert "needs a driver for CUDA 13.0, and this one is for CUDA 12.4" in report
    for driver, message in [("470", "too old"), ("11.8", "too old"), ("new", "not a version")]:
        assert message in command(project, f"{check} --driver {driver}", status=2).stderr

    write_trace(project, {"driver": 12_040})
    command(project, check, status=1)
    assert "with nvrtc" in project.run("build", "--trace", "trace.json").stderr
    command(project, check)


@pytest.mark.parametrize(("held", "today"), [(2, 1), (1, 2)])
def test_another_interface_is_a_miss_that_the_command_mends(built, command, held, today):
    write_trace(built, {}, {"axes": {"dtype": "fp32"}, "query": True, "found": False})
    manifest = built.manifest()
    manifest["families"]["tiny"]["interface"] = held
    built.write("artifacts/catalog.json", json.dumps(manifest))
    built.edit("kernels/tiny/family.toml", "[axes.width]", f"interface = {today}\n[axes.width]")
    check = "check artifacts --trace trace.json"
    report = command(built, check, status=1).stdout
    assert (
        f"missing  {name(1)}: the catalog in artifacts has interface {held} of tiny, "
        f"and this cubinet launches interface {today} [trace.json]\nskipped "
    ) in report
    fill_gaps(built, report)
    assert built.held() == [name(1), name(2)]
    command(built, check)


def test_another_interface_is_named_although_the_axes_have_changed_too(built, command):
    depth = "interface = 2\n[axes.depth]\nvalues = [1]\ndefault = 1\n[axes.width]"
    built.edit("kernels/tiny/family.toml", "[axes.width]", depth)
    write_trace(built, {"axes": {"depth": 1}})
    report = command(built, "check artifacts --trace trace.json", status=1).stdout
    assert "this cubinet launches interface 2" in report
    fill_gaps(built, report)
    command(built, "check artifacts --trace trace.json")


def test_a_damaged_cubin_covers_nothing(built, command):
    write_trace(built, {})
    built.cubin().write_bytes(b"rot")
    assert "damaged  tiny" in command(built, "check artifacts --trace trace.json", status=1).stdout


def test_the_work_of_a_check_is_linear_in_the_length_of_an_axis(built, command, monkeypatch):
    spellings_read = []
    read = spellings.canonical_value
    monkeypatch.setattr(spellings, "canonical_value", lambda v: spellings_read.append(v) or read(v))
    widths = [*range(1, 501)]
    built.edit("kernels/tiny/family.toml", "1, 2, 3, 4", str(widths)[1:-1])
    built.build()
    write_trace(built, *({"axes": {"width": width}} for width in widths))
    assert "covers 2 of 500" in command(built, "check --trace trace.json", status=1).stdout
    assert len(spellings_read) < 20 * len(widths)


def test_check_needs_a_workload_and_a_gpu_to_check_for(built, command):
    assert "--model or --trace" in command(built, "check artifacts", status=2).stderr
    assert "needs --arch" in command(built, "check artifacts --model m", status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "calls": []}', "upgrade cubinet"),
        ('{"format": 1, "requests": []}', "holds no request"),
        ('{"model_type": "llama"}', "is not a trace"),
        ('{"format": 1, "requests": [{"family": "tiny", "axis": {}}]}', "did you mean axes"),
        ('{"format": 1, "requests": [{"family": "tiny", "axes": {}, "arch": "x"}]}', "request 1"),
        ('{"format": 1, "requests": [{"family": "', "not valid JSON"),
    ],
)
def test_a_bad_trace_is_named(project, dry_run, text, message):
    project.write("trace.json", text)
    assert message in dry_run("--trace", "trace.json", status=1).stderr
