"""examples/paged_generation.py chooses the tokens that transformers would."""

import ast
import subprocess
import sys

import pytest

from tests.support.paths import EXAMPLES

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch

from tests.support.generation.models import LAYERS
from tests.support.generation.saved_model import save_llama, to_text, to_tokens
from tests.support.generation.stand_ins import Graph

from .greedy import assert_greedy

EXAMPLE = EXAMPLES / "paged_generation.py"
PROMPTS = [5], list(range(20, 36)), list(range(90, 50, -1))
NEW_TOKENS = 32


@pytest.fixture
def run_example(device, launches, monkeypatch, capsys):
    def on_gpu(*arguments):
        return subprocess.check_output([sys.executable, EXAMPLE, *arguments], text=True)

    def on_cpu(*arguments):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *arguments])
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "graph", Graph.capture)
        monkeypatch.syspath_prepend(EXAMPLES)
        exec(compile(EXAMPLE.read_text().replace('"cuda"', '"cpu"'), EXAMPLE, "exec"), {})
        return capsys.readouterr().out

    return on_gpu if device == "cuda" else on_cpu


def test_each_token_is_the_most_likely_one(run_example, tmp_path, device, prefills):
    save_llama(tmp_path)
    lines = run_example(str(tmp_path), *map(to_text, PROMPTS)).splitlines()
    assert device == "cuda" or len(prefills) == LAYERS  # on a GPU it is another process
    sequences = [to_tokens(ast.literal_eval(line)) for line in lines]
    assert [tokens[:-NEW_TOKENS] for tokens in sequences] == list(PROMPTS)
    assert_greedy(tmp_path, [(each[:-NEW_TOKENS], each[-NEW_TOKENS:]) for each in sequences])
