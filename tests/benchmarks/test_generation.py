"""The benchmarks that use transformers, on tiny models."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from click.testing import CliRunner

from benchmarks.studies import activations, generation, hybrid_prompts
from cubinet._transformers.settings import route_of
from tests.support.generation.models import LAYERS, SHAPE, tiny_model
from tests.support.generation.saved_model import save_llama, to_text


def rows_of(lines):
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def test_captured_activations_give_a_table_of_errors(device, launches, tmp_path):
    model, text, file = tmp_path / "model", tmp_path / "text", tmp_path / "activations.pt"
    save_llama(model)
    text.write_text(to_text(1 + n * n % 89 for n in range(activations.TOKENS)))
    command = ["capture", str(file), "--model", str(model), "--text", str(text)]
    assert CliRunner().invoke(activations.main, command, catch_exceptions=False).exit_code == 0

    captured = torch.load(file, map_location=device, weights_only=True)
    rows = rows_of(activations.table(captured, None).splitlines())
    assert len(rows) == LAYERS
    assert len(launches) == 2 * LAYERS
    for row in rows:
        bf16, as_stored, against_unquantised = map(float, row[-3:])
        assert max(bf16, as_stored) < 0.008 < against_unquantised < 0.2


def test_a_short_text_is_refused(launches, tmp_path):
    save_llama(tmp_path)
    command = ["capture", str(tmp_path / "file"), "--model", str(tmp_path), "--text", "-"]
    result = CliRunner().invoke(activations.main, command, input="w1 w2")
    assert result.exit_code == 1
    assert "the text has 2 tokens" in result.stderr


def test_only_our_columns_of_the_generation_table_run_our_kernel(launches):
    model = generation.random_llama(SHAPE | {"head_dim": 128}, "cpu")
    models = generation.contenders(model, None)
    assert all(each.lm_head.weight is model.lm_head.weight for each in models.values())
    assert [name for name, each in models.items() if route_of(each)] == ["cubinet"]
    cases = (1, 16), (32, 16), (1, 4096)
    rows = rows_of(list(generation.table(models, cases, free_bytes=800_000, seconds=0)))
    assert [row[0] for row in rows] == ["1", "16 (32 does not fit)", "0 (1 does not fit)"]
    assert all(float(cell) > 0 for row in rows[:2] for cell in row[2:-2])
    assert rows[2][2:] == ["–"] * 6
    assert len(launches) == 2 * 2 * (generation.WARM_UP_ROUNDS + generation.LEAST_ROUNDS) * LAYERS


def test_steps_are_compared_within_their_round():
    assert generation.speed_ratio([1, 2, 8], [2, 9, 16]) == 2


def test_an_h100_holds_all_but_the_largest_case():
    config = transformers.LlamaConfig(**generation.LLAMA_8B)
    fitting = [generation.batch_that_fits(config, *case, 63 << 30) for case in generation.CASES]
    assert fitting == [1, 1, 32, 24]


@pytest.mark.parametrize("architecture", hybrid_prompts.HYBRIDS)
def test_only_our_column_of_a_hybrids_prompts_runs_our_kernels(device, operations, architecture):
    model = tiny_model(architecture, device, attention="sdpa")
    rows = list(hybrid_prompts.rows(model, [5, 40], rounds=2, catalog=None))
    assert [row[:2] for row in rows] == [[architecture, "5"], [architecture, "40"]]
    assert all(float(cell) >= 0 for row in rows for cell in row[2:])
    assert len(operations) == 2 * 3 * 3  # lengths, passes, and a convolution, scan and attention
