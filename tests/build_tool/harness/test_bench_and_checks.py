"""`cubinet bench` and `verify --run`, on a family of the tests' own and on the built-in ones."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import cubinet
from cubinet._cuda.device import Device
from cubinet._format.manifest_file import read_manifest
from cubinet._loader.catalog import LoadedVariant
from cubinet_build.cli import main
from cubinet_build.harness import run_checks, timing
from tests.support.paths import ROOT

FAMILY = """
[axes.value]
values = [1, 2, 3]
[[kernels]]
name = "fill"
parameters = { out = "f32*" }
"""
KERNEL = """
#include <cubinet/launch.cuh>
extern "C" __global__ void fill({{ parameters("fill") }}) { out[threadIdx.x] = {{ value }}; }
CUBINET_LAUNCH(fill, .threads = 32);
"""
HOOKS = """
from dataclasses import dataclass

import numpy as np

@dataclass
class Case:
    name: str
    group: str
    value: int
    read_bytes = 0
    written_bytes = 1 << 22
    forms = ["twice"]

    def input_sets(self, gpu, count):
        if self.name == "broken":
            raise ValueError("no inputs")
        return [gpu.empty([32], np.float32) for _ in range(count)]

    def launch(self, out, form, catalog, stream):
        for _ in range(2 if form == "twice" else 1):
            catalog.kernel("fill", {"value": self.value}).launch(1, {"out": out}, stream=stream)

def benchmarks():
    yield from [Case("one", "a", 1), Case("broken", "a", 1), Case("three", "a", 3)]
    yield from [Case("two", "a", 2), Case("lone", "b", 1)]

def checks(axes, catalog, gpu):
    assert not catalog.supports("fill", {"value": 3 - axes["value"]}, arch="sm_90")
    out = gpu.empty([32], np.float32)
    catalog.kernel("fill", axes).launch(1, {"out": out}, stream=gpu.stream)
    yield "all ones", out.numpy(), np.ones(32), 0.01
"""


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates") / "fill"
    folder.mkdir()
    for name, text in {"family.toml": FAMILY, "kernel.cu.j2": KERNEL, "hooks.py": HOOKS}.items():
        (folder / name).write_text(text)
    return folder


def matrix(arch):
    return f'archs = ["{arch}"]\n[[memory_floor]]\n[[fill]]\nvalue = [1, 2]\n'


@pytest.fixture
def catalog(build_catalog, family):
    return build_catalog(matrix("sm_90a"), templates=family)


@pytest.fixture
def simulated(fake, monkeypatch):
    """An H100 on which the floor takes 2 µs, and `fill` 4 µs times its value squared."""
    device = Device(0, (9, 0), 4, 227 * 1024, 13_000)

    def load(self, variant, ordinal):
        def launch(grid, arguments, stream):
            value = variant.axes.get("value")
            if value:
                fake.memory[arguments["out"].address].view("f4")[:] = value
            fake.queue(lambda: 4.0 * value**2 if value else 2.0)

        kernel = SimpleNamespace(launch=launch, facts=variant.kernels[0].facts)
        return LoadedVariant({variant.kernels[0].name: kernel}, trace_lines=set())

    monkeypatch.setattr(cubinet.Catalog, "_load", load)
    monkeypatch.setattr("cubinet._loader.catalog.current_device", lambda: 0)
    monkeypatch.setattr("cubinet._loader.catalog.device_info", lambda ordinal: device)
    monkeypatch.setattr(run_checks, "device_info", lambda ordinal: device)
    monkeypatch.setattr(timing, "COLD_BYTES", 1 << 23)


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_a_missing_or_broken_case_does_not_stop_the_rest(simulated, catalog, family):
    result = command("bench", catalog, "--templates", family, "--json")
    report = json.loads(result.stdout)
    one, broken, three, two, lone = report["timings"]
    assert result.exit_code == 1
    assert [t["floor_ratio"] for t in (one, two, lone)] == pytest.approx([2, 8, 2])
    assert one["gigabytes_per_second"] == pytest.approx(2**22 / 4e3)
    assert broken["status"] == "failed" and "no inputs (hooks.py, line 17)" in broken["detail"]
    assert three["status"] == "missing" and three["detail"].endswith("--add fill:value=3")
    means = {mean["group"]: mean["floor_ratio"] for mean in report["geometric_means"]}
    assert means == pytest.approx({"a": 4, "b": 2, None: 32 ** (1 / 3)})


def test_forms_are_shown_beside_the_chosen_cases(simulated, catalog, family):
    result = command("bench", catalog, "--templates", family, "--case", "tw", "--form", "twice")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert rows[2:4] == [
        ["two", "4", "2.0", "16.0", "262", "8.00", "–", "8.00"],
        ["with", "twice", "4", "2.0", "32.0", "131", "16.00", "–", "16.00"],
    ]


def test_the_limit_is_the_longer_of_the_floor_and_the_tensor_cores(
    simulated, catalog, family, tmp_path
):
    counted = shutil.copytree(family, tmp_path / "fill")
    # The tensor cores need 1 µs for the first case, and 8 µs for the second.
    flops = {"one": 16_384_000, "two": 8 * 16_384_000, "lone": -1}
    hooks = f"{HOOKS}Case.flops = property(lambda case: {flops}.get(case.name))\n"
    (counted / "hooks.py").write_text(hooks)
    result = command("bench", catalog, "--templates", counted, "--json")
    report = json.loads(result.stdout)
    one, _, _, two, lone = report["timings"]
    assert report["peak_teraflops_per_second"] == pytest.approx(16.384)
    figures = "teraflops_per_second", "compute_microseconds", "floor_ratio", "limit_ratio"
    assert [one[key] for key in figures] == pytest.approx([4.096, 1, 2, 2])
    assert [two[key] for key in figures] == pytest.approx([8.192, 8, 8, 2])
    assert lone["status"] == "failed" and "flops must be" in lone["detail"]
    (mean,) = report["geometric_means"]
    assert (mean["floor_ratio"], mean["limit_ratio"]) == pytest.approx((4, 2))
    rows = [line.split() for line in result.stderr.splitlines()]
    assert ["two", "4", "2.0", "16.0", "262", "8.00", "8.2", "2.00"] in rows

    (tmp_path / "bench.json").write_text(result.stdout)
    command("report", catalog, "--bench", tmp_path / "bench.json", "-o", tmp_path / "page.html")
    cells = re.findall(r'<td class="number">([^<]*)', (tmp_path / "page.html").read_text())
    assert "16.0 2.0 262 8.2 8.00 2.00" in " ".join(cells)


def test_the_printed_commands_add_what_is_missing(simulated, catalog, family, tmp_path):
    copy = shutil.copytree(catalog, tmp_path / "my catalog")
    arguments = ("bench", copy, "--templates", family, "--case", "thr*")
    result = command(*arguments)
    assert result.exit_code == 1 and "not in the catalog" in result.stdout
    remedy = shlex.split(result.stdout.splitlines()[-1])
    options = ["--templates", family, "--cache", tmp_path / "cache"]
    subprocess.run([sys.executable, "-m", "cubinet_build", *remedy[1:], *options], check=True)
    assert command(*arguments).exit_code == 0


@pytest.mark.parametrize(
    ("option", "cause"),
    [(["--case", "four"], "'four' is not part of a name"), (["--form", "twise"], "mean twice?")],
)
def test_an_unknown_case_or_form_is_wrong_usage(catalog, family, option, cause):
    result = command("bench", catalog, "--templates", family, *option)
    assert result.exit_code == 2 and cause in result.stderr


def test_a_family_whose_templates_are_not_given_has_no_cases(catalog):
    result = command("bench", catalog)
    assert result.exit_code == 1 and "give --templates" in result.stderr


def test_a_catalog_without_the_floor_is_told_to_add_it(simulated, build_catalog, family):
    catalog = build_catalog('archs = ["sm_90a"]\n[[fill]]\nvalue = 1\n', templates=family)
    result = command("bench", catalog, "--templates", family)
    assert result.exit_code == 1 and "--add memory_floor" in result.stderr


def outcomes(catalog, family_dirs):
    found = run_checks.run_checks(catalog, family_dirs)
    return {outcome.variant.name: (outcome.status, outcome.detail) for outcome in found}


def test_each_variant_is_checked_alone(simulated, catalog, family):
    assert outcomes(catalog, {"fill": family}) == {
        "fill:value=1 for sm_90a": ("passed", "1 check, worst error 0"),
        "fill:value=2 for sm_90a": ("failed", "all ones: error 1, above 0.01"),
        "memory_floor for sm_90a": ("not run", "no template folder holds memory_floor"),
    }


def test_a_wheel_is_checked_and_timed_as_its_folder_is(simulated, catalog, family, tmp_path):
    wheel = command("pack", catalog, "-o", tmp_path).stdout.strip()
    for *line, words in [
        ("verify", "--run", "passed   fill:value=1 for sm_90a: 1 check"),
        ("bench", "--case", "two", "16.0"),
    ]:
        of_folder, of_wheel = (command(*line, c, "--templates", family) for c in (catalog, wheel))
        assert of_wheel.stdout == of_folder.stdout.replace(str(catalog), wheel)
        assert words in of_wheel.stdout


@pytest.mark.parametrize("hooks", [None, "", "def checks(axes, catalog, gpu): return []"])
def test_a_variant_without_checks_has_not_passed(simulated, catalog, tmp_path, hooks):
    if hooks is not None:
        (tmp_path / "hooks.py").write_text(hooks)
    assert {status for status, _ in outcomes(catalog, {"fill": tmp_path}).values()} == {"not run"}


def test_a_fault_is_blamed_on_one_variant(simulated, fake, catalog, family):
    def fault(kernel):
        fake.faulted = True

    fake.queue = fault
    first, second, _ = outcomes(catalog, {"fill": family}).values()
    assert first[0] == "failed" and "ILLEGAL_ADDRESS" in first[1]
    assert second[0] == "not run" and "earlier variant" in second[1]


def test_another_gpus_variant_is_not_run(simulated, build_catalog):
    catalog = build_catalog('archs = ["sm_80"]\n[[memory_floor]]\n')
    assert list(outcomes(catalog, {}).values()) == [("not run", "it does not run on sm_90")]


def test_the_floor_fills_an_sm_and_has_no_dependent_launch(catalog):
    (floor,) = read_manifest(catalog).variants[-1].kernels
    assert floor.registers <= 32 and not floor.dependent_launch
    assert floor.facts["tile_vectors"] == 4 * floor.threads


@pytest.mark.gpu
def test_checks_and_benchmarks_run_on_a_gpu(build_catalog, family, gpu_arch):
    catalog = build_catalog(matrix(gpu_arch), templates=family)
    found = outcomes(catalog, {"fill": family, "memory_floor": ROOT / "templates/memory_floor"})
    assert [status for status, _ in found.values()] == ["passed", "failed", "passed"], found
    result = command("bench", catalog, "--templates", family, "--case", "two", "--json")
    assert [t["status"] for t in json.loads(result.stdout)["timings"]] == ["timed"]
