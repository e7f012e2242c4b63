"""examples/serve.py schedules soundly, and chooses the tokens that transformers would."""

import ast
import importlib
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.paths import EXAMPLES, ROOT

pytest.importorskip("torch")
pytest.importorskip("transformers")

import transformers

from cubinet.transformers import register
from tests.support.generation.saved_model import save_llama, to_text, to_tokens

from .greedy import assert_greedy

PROMPTS = list(range(90, 50, -1)), [5], list(range(20, 36)), [7, 8, 9]
NEW_TOKENS = 20
# Prompts come in chunks, and the pool is too small for all the requests at once.
TIGHT = "--new-tokens", str(NEW_TOKENS), "--step-tokens", "12", "--pages", "6"


@pytest.fixture(scope="module")
def serve():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(EXAMPLES)
        return importlib.import_module("serve")


@pytest.fixture
def folder(tmp_path):
    register()  # the tiny models are made with cubinet's attention
    save_llama(tmp_path)
    return tmp_path


@pytest.fixture
def answer(serve, operations, device, folder, monkeypatch, capsys):
    monkeypatch.setattr(serve, "DEVICE", device)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["serve.py", str(folder), *arguments])
        serve.main()
        return answers_in(capsys.readouterr().out)

    return run


def answers_in(output):
    answers = ast.literal_eval("{" + ",".join(output.splitlines()) + "}")
    return {prompt: to_tokens(answer) for prompt, answer in answers.items()}


def check(folder, answers):
    assert [len(answers[to_text(prompt)]) for prompt in PROMPTS] == [NEW_TOKENS] * len(PROMPTS)
    assert_greedy(folder, [(prompt, answers[to_text(prompt)]) for prompt in PROMPTS])


def test_chunks_steps_and_preemption_give_the_greedy_tokens(
    serve, answer, operations, folder, monkeypatch
):
    batches, run = [], serve.run
    monkeypatch.setattr(serve, "run", lambda llama, b: batches.append(b) or run(llama, b))
    check(folder, answer(*map(to_text, PROMPTS), *TIGHT))
    names = {launch.operation for launch in operations}
    assert names == {"append_kv", "prefill_attention", "decode_attention"}
    assert any(min(map(len, b.values())) == 1 < max(map(len, b.values())) for b in batches)
    starts = sum(span.start == 0 for batch in batches for span in batch.values())
    assert starts > len(PROMPTS)


def test_it_needs_no_compiler_and_no_other_attention_library(operations, device, folder):
    command = [sys.executable, "-m", "tests.examples.without_compilers", device, folder]
    command += [*map(to_text, PROMPTS), *TIGHT]
    environment = {n: v for n, v in os.environ.items() if n not in ("CC", "CXX", "CUDA_HOME")}
    output = subprocess.check_output(command, env=environment | {"PATH": ""}, cwd=ROOT, text=True)
    check(folder, answers_in(output))


@pytest.mark.parametrize("as_list", [False, True])
def test_an_answer_stops_at_its_end_token(answer, folder, as_list):
    whole = answer("w5", "--new-tokens", "6")["w5"]
    end = whole[3]
    transformers.GenerationConfig(eos_token_id=[end] if as_list else end).save_pretrained(folder)
    assert answer("w5", "--new-tokens", "6")["w5"] == whole[: whole.index(end) + 1]


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["w5", ""], "a prompt is empty"),
        (["w5", "--pages", "4"], "needs --pages 5"),
        (["w5", "--step-tokens", "0"], "at least 1"),
    ],
)
def test_what_could_never_be_served_is_refused(answer, capsys, arguments, message):
    with pytest.raises(SystemExit):
        answer(*arguments)
    assert message in capsys.readouterr().err


@given(
    lengths=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 24)), min_size=1, max_size=8),
    pages=st.integers(4, 12),
    step_tokens=st.integers(1, 50),
)
def test_every_request_ends_and_no_page_is_shared_or_lost(serve, lengths, pages, step_tokens):
    scheduler = serve.Scheduler(pages, step_tokens)
    totals = {serve.Request("", [0] * prompt): prompt + answer for prompt, answer in lengths}
    arrivals, stored = list(totals), {}
    for _ in range(sum(totals.values())):  # the oldest request advances in every step
        if arrivals:
            scheduler.requests.append(arrivals.pop(0))
        batch = scheduler.next_batch()
        assert sum(map(len, batch.values())) <= step_tokens and all(batch.values())
        held = [page for request in scheduler.requests for page in request.pages]
        assert sorted(held + scheduler.free_pages) == list(range(pages))
        for request, span in batch.items():
            slots = [(request.pages[at // 16], at % 16) for at in range(span.stop)]
            stored |= {slots[at]: (request, at) for at in span}
            assert [stored[slot] for slot in slots] == [(request, at) for at in range(span.stop)]
            request.cached = span.stop
            request.tokens += [0] * (span.stop == len(request.tokens))
            if len(request.tokens) == totals[request]:
                scheduler.finish(request)
    assert not scheduler.requests and len(scheduler.free_pages) == pages
