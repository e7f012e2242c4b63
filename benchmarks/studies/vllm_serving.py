"""vLLM on cubinet beside its default backend: tokens, throughput and time to the first token.

    python -m benchmarks.studies.vllm_serving MODEL [--requests N] [--prompt N] [--tokens N]

Needs a GPU, vLLM, and the catalog of `cubinet build --model MODEL --engine vllm` in
$CUBINET_CATALOG. Each engine has a process of its own. Decoding is greedy, so the two agree until
rounding decides a near tie, and differ from there on.
"""

import json
import multiprocessing
import operator
import os
import random
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import click

ROUNDS = 3
CONTENDERS = {"default": None, "cubinet": "CUBINET"}


@dataclass(frozen=True)
class Result:
    first_token_seconds: float  # of one request alone
    tokens_per_second: float  # generated, with all requests at once
    tokens: list[list[int]]


def measure(llm: Any, requests: int, prompt: int, tokens: int) -> Result:
    from vllm import SamplingParams

    rng, vocabulary = random.Random(0), llm.llm_engine.model_config.get_vocab_size()

    def generate(count: int, most: int) -> tuple[float, list[list[int]]]:
        """Every prompt is new, so no prefix is cached."""
        prompts = [
            {"prompt_token_ids": rng.choices(range(vocabulary), k=prompt)} for _ in range(count)
        ]
        sampling = SamplingParams(temperature=0, max_tokens=most, ignore_eos=True, detokenize=False)
        start = time.perf_counter()
        results = llm.generate(prompts, sampling, use_tqdm=False)
        return time.perf_counter() - start, [[*each.outputs[0].token_ids] for each in results]

    _, generated = generate(requests, tokens)  # which also warms up
    first = statistics.median(generate(1, 1)[0] for _ in range(ROUNDS))
    whole = statistics.median(generate(requests, tokens)[0] for _ in range(ROUNDS))
    return Result(first, requests * tokens / whole, generated)


def start_and_measure(model: str, backend: str | None, options: Any, *sizes: int) -> Result:
    os.environ["CUBINET_VLLM_RECURRENT"] = "1" if backend else "0"
    from vllm import LLM

    llm = LLM(model, attention_backend=backend, **options)
    try:
        return measure(llm, *sizes)
    finally:
        llm.llm_engine.engine_core.shutdown()


def table(results: Mapping[str, Result]) -> Iterator[str]:
    """Tokens count as agreeing with the first engine's up to a request's first difference."""
    yield "| backend | first token, ms | tokens/s | tokens that agree | first tokens that agree |"
    yield "|---|---|---|---|---|"
    expected = next(iter(results.values())).tokens
    for name, result in results.items():
        pairs = zip(result.tokens, expected, strict=True)
        common = [[*map(operator.eq, *pair), False].index(False) for pair in pairs]
        cells = (
            f"{result.first_token_seconds * 1e3:.1f}",
            f"{result.tokens_per_second:,.0f}",
            f"{sum(common) / sum(map(len, expected)):.0%}",
            f"{sum(map(bool, common))} of {len(common)}",
        )
        yield f"| {name} | {' | '.join(cells)} |"


@click.command(help=__doc__)
@click.argument("model")
@click.option("--requests", default=64, type=click.IntRange(1))
@click.option("--prompt", default=1024, type=click.IntRange(1), help="Tokens of each prompt.")
@click.option("--tokens", default=256, type=click.IntRange(1), help="Tokens to generate for each.")
@click.option("--options", default="{}", type=json.loads, help="More arguments of LLM, as JSON.")
def main(model: str, requests: int, prompt: int, tokens: int, options: Any) -> None:
    results = {}
    for name, backend in CONTENDERS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = model, backend, options, requests, prompt, tokens
            results[name] = process.submit(start_and_measure, *job).result()
    click.echo("\n".join(table(results)))


if __name__ == "__main__":
    main()
