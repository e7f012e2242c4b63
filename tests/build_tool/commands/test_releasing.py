"""docs/releasing.md, run as it is written, but for installing from an index."""

import re

import pytest

from tests.support.paths import ROOT

from ..project import needs_pip
from .test_tutorial import follow

INSTALL = """
```sh
python -m pip install --quiet --no-index --no-deps --target site $wheel
PYTHONPATH=$PYTHONPATH:site python start.py
```
"""


@needs_pip
@pytest.mark.slow
def test_the_walk_through_a_release(tmp_path):
    steps, _, install = (ROOT / "docs" / "releasing.md").read_text().partition("## Install")
    server = re.search(r"^```python.*?^```$", install, re.M | re.S)[0]
    output = follow(steps + server + INSTALL, tmp_path)
    assert "1.0 is not enough" in output
    assert "2 added, 0 removed, 0 changed" in output
    assert "built for llama-70b.json on sm_90 with tp=8 page_size=64 roles=decode" in output
    assert "site/cubinet_catalogs/cubinet_catalog>" in output
