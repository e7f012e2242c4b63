"""The examples of docs/prefill.md and docs/delta.md run as they are written."""

import re

import pytest

from tests.support.paths import ROOT

from .tensors import assert_near

operations = pytest.importorskip("cubinet.torch")


@pytest.fixture
def examples_of(catalog, catalog_dir, device, monkeypatch):
    if device == "cpu":  # only the adapters' calls are emulated
        for name in operations.__all__:
            monkeypatch.setattr(f"cubinet.{name}", getattr(operations, name))

    def read(name):
        page = (ROOT / "docs" / name).read_text(encoding="utf-8")
        page = page.replace('"artifacts"', repr(str(catalog_dir))).replace('"cuda"', repr(device))
        return re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)

    return read


def test_the_examples_of_the_delta_page_keep_a_state_in_each_slot_that_they_name(examples_of):
    first, drafts, _signatures = examples_of("delta.md")
    names = {}
    exec(first.replace("16, 32, 128", "2, 4, 64"), names)  # the variant that these tests build
    names["pool"][[0, 1, 3, 4, 5, 6]] = float("nan")
    exec(drafts, names)
    assert names["out"].shape == (2, 3, 4, 64) and names["out"].isfinite().all()
    assert names["pool"].isnan().flatten(1).any(1).nonzero().flatten().tolist() == [5, 6]


def test_the_examples_of_the_prefill_page_agree_with_one_another(examples_of):
    names, outs = {}, []
    for example in examples_of("prefill.md"):
        exec(example, names)
        outs.append(names["out"])
    cached, without_cache, merged = outs
    assert_near(merged, cached, tolerance=0.008)  # both are rounded
    for first_prompt in without_cache[:40], names["first"][0]:
        assert_near(first_prompt, cached[:40], tolerance=0.008)
