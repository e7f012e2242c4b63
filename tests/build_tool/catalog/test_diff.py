import json
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.support.samples import FAMILY, kernel, variant, write_catalog

NAME = variant().name
BASE = replace(variant("sm_90a", kernel("small", registers=20), kernel(registers=99)), size=1000)


def with_small(**facts):
    return replace(BASE, kernels=(kernel("small", **{"registers": 20} | facts), BASE.kernels[1]))


@pytest.fixture
def diff(project, command):
    def run(old, new, options="", status=0, family=FAMILY):
        write_catalog(project.folder / "old", *old)
        write_catalog(project.folder / "new", *new, family=family)
        return command(project, f"diff old new {options}", status=status).stdout

    return run


def test_added_removed_and_changed_in_text_and_json(diff):
    same, gone, fresh = variant(size=64), variant(size=128), variant("sm_80")
    catalogs = [BASE, same, gone], [replace(with_small(registers=24), size=900), same, fresh]
    assert diff(*catalogs).splitlines() == [
        f"added    {fresh.name}: 0.0 KiB",
        f"removed  {gone.name}: 0.0 KiB",
        f"changed  {NAME}: size 1000 -> 900 (-100); small registers 20 -> 24 (+4)",
        "1 added, 1 removed, 1 changed, 1 unchanged; from 1.0 KiB to 0.9 KiB",
    ]
    report = json.loads(diff(*catalogs, "--json --fail-on removed", status=1))
    assert [report[key][0]["digest"] for key in ("added", "removed")] == [fresh.digest, gone.digest]
    change = {"measure": "registers", "kernel": "small", "old": 20, "new": 24}
    assert change in report["changed"][0]["changes"]
    assert report["regressions"] == [f"{gone.name}: removed"]


@pytest.mark.parametrize(
    ("kind", "worse"),
    [
        ("size", replace(BASE, size=1001)),
        ("driver", replace(BASE, least_driver=13000)),
        ("registers", with_small(registers=21)),  # though another kernel has more
        ("shared", with_small(static_shared_bytes=4)),
        ("spills", with_small(spill_bytes=4)),
        ("stack", with_small(stack_bytes=4)),
    ],
)
def test_only_the_regressions_that_are_named_fail(diff, kind, worse):
    for option in (kind, "any"):
        assert f"regression: {NAME}" in diff([BASE], [worse], f"--fail-on {option}", status=1)
    diff([BASE], [worse], "--fail-on removed")
    diff([worse], [BASE], "--fail-on any")


def test_a_new_kernel_is_held_to_the_old_ones_and_a_second_must_be_named(diff):
    more = replace(BASE, kernels=(*BASE.kernels, kernel("new", spill_bytes=4)))
    assert "new spills 0 -> 4" in diff([BASE], [more], "--fail-on spills", status=1)
    diff([BASE], [more], "--fail-on registers,interface")
    assert "toy: kernels 1 -> 2" in diff([variant()], [BASE], "--fail-on interface", status=1)


def with_size_axis(**changes):
    return replace(FAMILY, axes={**FAMILY.axes, "size": replace(FAMILY.axes["size"], **changes)})


@pytest.mark.parametrize(
    ("family", "shown"),
    [
        (replace(FAMILY, interface=2), "interface 1 -> 2 (+1)"),
        (replace(FAMILY, interface=0), "interface 1 -> 0 (-1)"),
        (with_size_axis(default=64), "size default 16 -> 64"),
        (with_size_axis(wildcard=None), "size wildcard any -> none"),
    ],
)
def test_a_family_that_its_callers_could_tell_apart_fails(diff, family, shown):
    for kind in ("interface", "any"):
        lines = diff([BASE], [BASE], f"--fail-on {kind}", status=1, family=family).splitlines()
        assert lines[:2] == [f"family   toy: {shown}", f"regression: toy: {shown}"]
    diff([BASE], [BASE], "--fail-on removed,size", family=family)


@pytest.mark.parametrize(
    ("after", "shown"),
    [
        (kernel("run", {"n": "i32", "m": "u8"}, facts={"rows": 8}), "run parameter m none -> u8"),
        (kernel("run", {"n": "f32"}, facts={"rows": 8}), "run parameter n i32 -> f32"),
        (kernel("run", {}, facts={"rows": 8}), "run parameter n i32 -> none"),
        (kernel("run", {"n": "i32"}), "run fact rows -> none"),
        (kernel("walk", {"n": "i32"}), "kernel run -> none"),
    ],
)
def test_a_signature_is_shown_once_and_fails_although_the_interface_stayed(diff, after, shown):
    before = kernel("run", {"n": "i32"}, facts={"rows": 8})
    catalogs = [[variant("sm_90a", k, size=size) for size in (16, 64)] for k in (before, after)]
    assert f"family   toy: {shown}\n" in diff(*catalogs, "--fail-on any", status=1)
    report = json.loads(diff(*catalogs, "--json --fail-on interface", status=1))
    assert [change["family"] for change in report["families"]] == ["toy"]
    assert report["regressions"] == [f"toy: {shown}"]


def test_what_breaks_no_caller_is_shown_and_passes(diff):
    after = with_small(cluster=(2, 1, 1), scratch_bytes=8, facts={"rows": 8})
    family = replace(with_size_axis(values=(16, "any")), least_arch="sm_75")
    text = diff([BASE], [after], "--fail-on any", family=family)
    assert "least_arch sm_80 -> sm_75; size values 16, 64, 128, contiguous, any -> 16, any" in text
    assert "cluster 1x1x1 -> 2x1x1; small scratch 0 -> 8 (+8); small fact rows none -> 8" in text


def test_the_tolerance_is_exact_and_only_for_size(diff):
    options = "--fail-on size,registers --size-tolerance 10"
    diff([BASE], [replace(BASE, size=1100)], options)
    diff([BASE], [replace(BASE, size=1101)], options, status=1)
    diff([BASE], [with_small(registers=21)], options, status=1)
    diff([BASE], [BASE], "--fail-on regs", status=2)


def test_other_code_with_the_same_figures_is_a_change(diff):
    assert "-> 000000000000" in diff([BASE], [replace(BASE, digest="0" * 64)], "--fail-on size")


def test_markdown_keeps_names_as_text(diff):
    text = diff([], [variant(dtype="a|b <i>*c*</i>\n[d](e) _f_")], "--format markdown")
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "<td>toy:size=16,dtype=a|b &lt;i&gt;*c*&lt;/i&gt; [d](e) _f_ for sm_90a</td>" in page
