"""A model that cannot be read or served is refused briefly, and for its real cause."""

import http.server
import json
import re

import pytest

from tests.support.paths import ROOT

from ..servers import serving
from .model_configs import LLAMA_8B, MAMBA_SSM, SCANS

LOG_IN = "hf auth login"


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers with the error that a model is named after."""

    def do_HEAD(self):
        code = self.path.split("/")[2]
        self.send_response({"GatedRepo": 403, "RepoNotFound": 401}.get(code, 404))
        self.send_header("X-Error-Code", code)
        self.end_headers()


def refusals(project, models, **environment):
    pytest.importorskip("huggingface_hub")
    inherited = {k: v for k, v in project.environment.items() if not k.startswith("HF_")}
    project.environment = inherited | {"HF_HOME": str(project.folder / "hub"), **environment}
    options = [word for model in models for word in ("--model", model)]
    report = project.run("check", "--arch", "80", "--json", *options, status=1).stdout
    return [refusal["detail"] for refusal in json.loads(report)["refused"]]


def test_only_a_model_that_may_be_private_gets_advice_to_log_in(built):
    built.write("m/llama.json", "{}")
    built.write("m/RepoNotFound2/config.json", "{}")
    cases = {
        "a/GatedRepo": ("is gated", True),
        "a/RepoNotFound": ("no such model", True),
        "a/RevisionNotFound@v9": ("no such revision", False),
        "a/EntryNotFound": ("the model has none", False),
        "m/llama.jsn": ("did you mean m/llama.json?", False),
        "m/RepoNotFound": ("did you mean m/RepoNotFound2?", False),
    }
    with serving(Hub) as url:
        reasons = refusals(built, cases, HF_ENDPOINT=url)
    for reason, (cause, advises) in zip(reasons, cases.values(), strict=True):
        assert cause in reason
        assert (LOG_IN in reason) == advises


def test_being_offline_is_named(built):
    (reason,) = refusals(built, ["acme/llama"], HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE is set" in reason
    assert LOG_IN not in reason


@pytest.mark.parametrize(
    "config",
    [
        LLAMA_8B | {"layer_types": [f"kind_{n}" for n in range(20_000)]},
        LLAMA_8B | {"layer_types": [f"kind_{n}" for n in range(200)]},
        LLAMA_8B | {"layer_types": ["long\n" * 9999]},
        SCANS["bamba"][0] | {"model_type": "zamba2", "layers_block_type": ["x" * 9999]},
        LLAMA_8B | {"model_type": "new", "architectures": [f"Net{n}" for n in range(9999)]},
        LLAMA_8B | {"per_layer_config": {"x" * 9999: 1}},
    ],
)
def test_a_huge_config_gets_a_short_error(project, dry_run, config):
    project.write("m.json", json.dumps(config))
    errors = dry_run("--model", "m.json", status=1).stderr
    assert len(errors) < 400
    assert errors.count("\n") == 1


@pytest.mark.parametrize(
    ("config", "state_size"),
    [
        ({"d_model": 768, "ssm_cfg": {}}, 16),
        ({"d_model": 768, "ssm_cfg": {"d_state": 4}}, 4),
        ({"model_type": "falcon_mamba", "state_size": 4}, 4),
        (LLAMA_8B | {"model_type": "jamba", "mamba_d_state": 4}, 4),
    ],
)
def test_the_manuals_hook_reads_every_format_of_mamba_1(project, dry_run, config, state_size):
    manual = (ROOT / "docs" / "families.md").read_text()
    project.write(
        "kernels/tiny/hooks.py", re.search(r"def model_needs.*?\n(?=```)", manual, re.S)[0]
    )
    axis = "[axes.state_size]\nvalues = [4, 16]\n[axes.width]"
    project.edit("kernels/tiny/family.toml", "[axes.width]", axis)
    project.write("m.json", json.dumps(config))
    assert (
        f"tiny:state_size={state_size}," in dry_run("--model", "m.json", "--roles", "decode").stdout
    )


def test_a_hook_finds_the_width_under_one_name(project, dry_run):
    hook = 'def model_needs(model):\n    yield None, {"width": model.config["hidden_size"] // 640}'
    project.write("kernels/tiny/hooks.py", hook)
    project.write("m.json", json.dumps(MAMBA_SSM))
    assert "tiny:width=4," in dry_run("--model", "m.json").stdout
