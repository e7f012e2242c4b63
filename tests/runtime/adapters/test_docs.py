"""The example with which a page of the docs starts."""

import pytest

import cubinet
from tests.support.paths import ROOT

from .tensors import torch

operations = pytest.importorskip("cubinet.torch")


@pytest.mark.usefixtures("catalog")
@pytest.mark.parametrize(
    ("page", "result", "shape"),
    [
        ("attention", "out", (2, 32, 128)),
        ("scan", "y", (2, 128, 64)),
        ("conv", "y", (2, 8192)),
        ("adapters", "out", (2, 1, 32, 128)),
    ],
)
def test_the_first_example_runs(catalog_dir, device, tmp_path, monkeypatch, page, result, shape):
    (tmp_path / "artifacts").symlink_to(catalog_dir)
    monkeypatch.chdir(tmp_path)
    if device == "cpu":  # the references stand in only behind the adapters
        for name in operations.__all__:
            monkeypatch.setattr(cubinet, name, getattr(operations, name))
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    names = {}
    exec(text.split("```python")[1].split("```")[0].replace('"cuda"', f'"{device}"'), names)
    assert names[result].shape == shape and torch.isfinite(names[result]).all()
