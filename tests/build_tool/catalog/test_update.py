"""No command drops a variant unasked, and none leaves two interfaces under one family."""

import json
import shutil

import pytest

from cubinet._format.manifest_file import read_manifest
from cubinet_build.catalog import folder as catalog_folder

from ..project import QUICKEST, name, snapshot

BUILD = f"build --compiler {QUICKEST}"
FAMILY_FILE, TEMPLATE_FILE = "kernels/tiny/family.toml", "kernels/tiny/kernel.cu.j2"


@pytest.fixture
def held(built, command):
    """A catalog of widths 1 and 2. A trace and the catalog `part` have only width 1."""
    request = {"family": "tiny", "axes": {}, "arch": "sm_80"}
    built.write("trace.json", json.dumps({"format": 1, "requests": [request]}))
    command(built, f"{BUILD} --only width=1 -o part")
    return built


@pytest.mark.parametrize("line", [f"{BUILD} --trace trace.json", "merge part -o artifacts"])
def test_what_would_drop_a_variant_stops_until_it_is_told(held, command, line):
    before = snapshot(held.catalog)
    errors = command(held, line, status=1).stderr
    assert snapshot(held.catalog) == before
    assert f"holds 1 variant that this would drop:\n  {name(2)}\n" in errors
    assert "--keep" in errors and "--replace" in errors
    command(held, f"{line} --keep --replace", status=2)
    command(held, f"{line} --keep")
    assert held.held() == [name(1), name(2)]

    assert "1 dropped" in command(held, f"{line} --replace").stdout
    assert held.held() == [name(1)]
    assert "dropped" not in command(held, line).stdout


@pytest.mark.parametrize("options", ["--model m.json", "--arch 86", "cubinet.toml --arch 86"])
def test_it_stops_before_it_seeks_a_compiler_and_a_dry_run_warns(built, command, options):
    config = {"model_type": "llama", "hidden_size": 1024, "num_attention_heads": 8}
    built.write("m.json", json.dumps(config))
    refusal = "holds 2 variants that this would drop"
    assert refusal in command(built, f"build --compiler absent {options}", status=1).stderr
    assert refusal in command(built, f"build --dry-run {options}").stderr


def test_only_builds_its_selection_again_and_keeps_the_rest(built, command):
    before = snapshot(built.catalog)
    command(built, f"{BUILD} --only width=2")
    assert snapshot(built.catalog) == before

    built.edit(TEMPLATE_FILE, "= 32", "= 64")
    built.edit("cubinet.toml", "[build]", '[build]\nflags = ["-DNDEBUG"]')
    result = command(built, f"{BUILD} --only width=2")
    assert [v.kernels[0].threads for v in read_manifest(built.catalog).variants] == [32, 64]
    assert "keeps 1 variant with the old ones" in result.stderr
    command(built, f"{BUILD} --only width=2 --replace")
    assert built.held() == [name(2)]


def test_a_whole_matrix_says_how_many_it_dropped(built, command):
    built.edit("cubinet.toml", "[1, 2]", "2")
    assert "dropped" not in command(built, f"{BUILD} --keep").stdout
    assert built.held() == [name(1), name(2)]
    assert "1 dropped" in command(built, BUILD).stdout
    assert built.held() == [name(2)]


def test_a_manifest_that_cannot_be_read_is_not_overwritten_unasked(held, command):
    newer = held.edit("artifacts/catalog.json", '"format": 2', '"format": 99')
    for line in f"{BUILD} --only width=1", f"{BUILD} --arch 80", "merge part -o artifacts":
        assert "--replace" in command(held, line, status=1).stderr
        assert '"format": 99' in newer.read_text()
    command(held, "merge part -o artifacts --replace")
    assert held.held() == [name(1)]


@pytest.mark.parametrize("options", ["--add tiny", "--only width=1", "--trace trace.json --keep"])
@pytest.mark.parametrize("interface", [1, 2])
def test_what_is_kept_follows_its_familys_parameters(held, command, options, interface):
    held.edit(FAMILY_FILE, "[axes.width]", f"interface = {interface}\n[axes.width]")
    if interface == 1:
        held.edit(FAMILY_FILE, '"i32"', '"u32"')
    result = command(held, f"build --dry-run {options}")
    assert result.stdout.splitlines() == [name(1), name(2)]


def test_a_merge_does_not_keep_variants_of_another_interface(held, command):
    held.edit(FAMILY_FILE, "[axes.width]", "interface = 2\n[axes.width]")
    command(held, f"{BUILD} --only width=1 -o part")
    before = snapshot(held.catalog)
    errors = command(held, "merge part -o artifacts --keep", status=1).stderr
    assert "have interface 1, and the new ones have 2" in errors
    assert snapshot(held.catalog) == before

    command(held, f"rebuild artifacts --compiler {QUICKEST}")
    command(held, "merge part -o artifacts --keep")
    assert held.held() == [name(1), name(2)]


def test_a_merge_that_keeps_does_not_change_the_catalogs_budgets(held, command):
    held.edit("part/catalog.json", '"budgets": {}', '"budgets": {"registers": 99}')
    assert "budgets" in command(held, "merge part -o artifacts --keep", status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [("--trace trace.json", "would drop"), ("--add tiny", "have interface 1")],
)
def test_what_another_build_wrote_meanwhile_is_respected(
    held, command, monkeypatch, options, message
):
    writing = catalog_folder.writing

    def after_the_other_build(folder):
        shutil.copytree(held.catalog, folder)
        return writing(folder)

    monkeypatch.setattr(catalog_folder, "writing", after_the_other_build)
    held.edit(FAMILY_FILE, "[axes.width]", "interface = 2\n[axes.width]")
    assert message in command(held, f"{BUILD} -o raced {options}", status=1).stderr
    assert read_manifest(held.folder / "raced") == read_manifest(held.catalog)
