"""Budgets for all families and for one, in builds and in merges."""

import json
import shutil

import pytest

from ..project import QUICKEST, name, snapshot

BUILD = f"build --compiler {QUICKEST}"


@pytest.fixture
def two(built):
    """With a second family, `twin`."""
    shutil.copytree(built.folder / "kernels/tiny", built.folder / "kernels/twin")
    return built


def matrix(project, families, budgets):
    blocks = "".join(f"[[{family}]]\n" for family in families.split())
    project.write("cubinet.toml", f'archs = 80\n[build]\ntemplates = "kernels"\n{blocks}{budgets}')


def recorded(project, catalog):
    return json.loads((project.folder / catalog / "catalog.json").read_text())["matrix"]["budgets"]


@pytest.mark.parametrize("table", ["[budgets]", "[budgets.tiny]"])
@pytest.mark.parametrize("key", ["registers", "cubin_bytes", "catalog_bytes"])
def test_a_breach_fails_the_build_and_leaves_the_catalog(built, command, table, key):
    before = snapshot(built.catalog)
    matrix(built, "tiny", f"{table}\n{key} = 1")
    errors = command(built, BUILD, status=1).stderr
    assert f"is over budget: {key} is " in errors
    assert f"and {table} allows 1\n" in errors
    assert snapshot(built.catalog) == before


def test_a_familys_own_limit_outranks_the_general_one_and_holds_no_other(two, command):
    matrix(two, "tiny", "[budgets]\nregisters = 1\n[budgets.tiny]\nregisters = 99")
    command(two, BUILD)
    command(two, "verify artifacts")
    assert "twin:" in command(two, f"{BUILD} --add twin", status=1).stderr
    matrix(two, "tiny", "[budgets.twin]\nregisters = 1")
    command(two, BUILD)


def test_kept_variants_are_held_to_a_new_budget(two, command):
    matrix(two, "twin", "[budgets.tiny]\nregisters = 1")
    assert f"{name(2)}: fill is over" in command(two, f"{BUILD} --keep", status=1).stderr


def test_merged_families_keep_their_own(two, command):
    matrix(two, "tiny", "[budgets]\nregisters = 64\nspill_bytes = 0")
    command(two, f"{BUILD} -o a")
    matrix(two, "twin", "[budgets]\nspill_bytes = 0\n[budgets.twin]\nstack_bytes = 8")
    command(two, f"{BUILD} -o b")
    for line in "merge a b -o ab", "merge b a -o ba", "merge a -o b --keep", f"{BUILD} -o b --keep":
        command(two, line)
    own = {"tiny": {"registers": 64}, "twin": {"stack_bytes": 8}}
    for catalog in "ab", "ba", "b":
        assert recorded(two, catalog) == {"spill_bytes": 0, "families": own}
    assert snapshot(two.folder / "ab") == snapshot(two.folder / "ba")
    command(two, "merge ab a -o again")

    errors = command(two, "merge a artifacts -o c", status=1).stderr
    assert "budgets of tiny (registers = 64, spill_bytes = 0 against none)" in errors


def test_a_merge_that_outgrows_its_budget_is_refused(two, command):
    limit = two.cubin().stat().st_size + 100
    for family in "tiny", "twin":
        matrix(two, family, f"[budgets]\ncatalog_bytes = {limit}")
        command(two, f"{BUILD} -o {family}")
    assert f"allows {limit}" in command(two, "merge tiny twin -o both", status=1).stderr
    assert not (two.folder / "both").exists()


@pytest.mark.parametrize(
    ("budgets", "message"),
    [
        ("[budgets.tini]\nregisters = 1", "[budgets.tini]: 'tini' is not a known family"),
        ("[budgets.tiny]\nregister = 1", "did you mean registers?"),
        ("[budgets]\ntiny = 64", "'tiny' is not a key here"),
    ],
)
def test_a_misspelt_budget_is_refused(project, dry_run, budgets, message):
    matrix(project, "tiny", budgets)
    assert message in dry_run(status=1).stderr
