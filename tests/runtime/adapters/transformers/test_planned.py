"""`cubinet build --model M --engine transformers` plans just the variants that M launches."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch

from cubinet_build.spec.matrix import local_families
from cubinet_build.workload.deployments import Deployment
from cubinet_build.workload.needs import Workload, read_workload
from cubinet_build.workload.settings import read_serving
from tests.support.generation.models import enabled_model, prompts

from .test_enable import LAYERS


def planned(folder):
    unset = {"tp": 1, "dtype": [], "page_size": [], "cache_dtype": [], "roles": []}
    serving = read_serving(str, **unset, drafts=True, beams=True, engine="transformers")
    families = local_families(())
    demand = read_workload(Workload([Deployment(str(folder), serving)]), families, [])
    assert not demand.refusals
    records = {need.family: families.get(need.family, "the test").record for need in demand.needs}
    return {variant(need.family, need.request(records, (9, 0)).axes) for need in demand.needs}


def variant(family, axes):
    return family, frozenset(axes.items())


@pytest.mark.parametrize("architecture", LAYERS)
def test_the_launched_variants_are_the_planned_ones(operations, tmp_path, architecture):
    model = enabled_model(architecture)
    model.config.dtype = torch.float16
    model.config.save_pretrained(tmp_path)
    model.generate(**prompts("cpu", "xxxxx", "..xxx"), max_new_tokens=2, num_beams=2)
    assert {variant(call.operation, call.axes) for call in operations} == planned(tmp_path)
