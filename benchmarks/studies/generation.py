"""Tokens a second of decode in transformers, for Llama-3.1-8B's shape with random weights.

    python -m benchmarks.studies.generation [CATALOG] [--seconds S]

Needs a GPU with 24 GB, transformers, and a catalog of the default matrix (./artifacts unless
named). A step is what `generate` runs by default: an eager forward pass with a dynamic cache and a
mask, and then the choice of the next tokens. A batch whose cache does not fit is cut until it does.
"cubinet" is a model after `enable`, and "attention alone" one with attn_implementation="cubinet".
"""

import copy
import gc
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import click
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

import cubinet
import cubinet.transformers

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
}
CASES = (1, 1024), (1, 16384), (32, 1024), (32, 16384)  # batch and context

# Where PyTorch prefers cuDNN, that plans anew for each length, so SDPA is timed without it too.
NO_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
OURS = "cubinet", "attention alone"
THEIRS = {"SDPA": None, "SDPA without cuDNN": NO_CUDNN}  # with their backends
WARM_UP_ROUNDS, LEAST_ROUNDS, MOST_ROUNDS = 1, 6, 150
CACHE_SHARE = 0.85  # of the free memory; a dynamic cache needs the rest to grow by copying


def random_llama(shape: dict[str, int], device: str) -> Any:
    with torch.device(device):
        config = transformers.LlamaConfig(**shape)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def batch_that_fits(config: Any, batch: int, context: int, free_bytes: int) -> int:
    """`batch` if its cache fits, else the largest multiple of 8 that does, else whatever does."""
    token_bytes = config.num_hidden_layers * 2 * config.num_key_value_heads * config.head_dim * 2
    most = int(free_bytes * CACHE_SHARE) // (token_bytes * context)
    return batch if most >= batch else most - most % 8 or most


def random_cache(model: Any, batch: int, context: int) -> Any:
    config = model.config
    cache = transformers.DynamicCache(config=config)
    shape = 2, batch, config.num_key_value_heads, context, config.head_dim
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(shape, dtype=model.dtype, device=model.device), layer)
    return cache


def contenders(model: Any, catalog: cubinet.Catalog | None) -> dict[str, Any]:
    """Copies of the model, which share its weights."""
    cubinet.transformers.register(catalog=catalog)
    models = {}
    for name in *OURS, *THEIRS:
        models[name] = copy.deepcopy(model, {id(each): each for each in model.parameters()})
        models[name].set_attn_implementation("cubinet" if name in OURS else "sdpa")
    cubinet.transformers.enable(models["cubinet"], catalog=catalog)
    return models


def step_seconds(
    models: dict[str, Any], batch: int, context: int, seconds: float
) -> dict[str, list[float]]:
    """Each contender's, by round. They take turns on one growing cache, so that the host's noise
    hits all alike and, as in real use, none ever meets a length twice."""
    first = next(iter(models.values()))
    cache = random_cache(first, batch, context)
    tokens = torch.randint(first.config.vocab_size, (batch, 1), device=first.device)

    def time_step(model: Any, backends: list[Any] | None) -> float:
        mask = tokens.new_ones((batch, cache.get_seq_length() + 1))
        with sdpa_kernel(backends) if backends else nullcontext():
            mask.sum().item()  # waits for the device
            start = time.perf_counter()
            logits = model(tokens, attention_mask=mask, past_key_values=cache).logits
            logits.argmax(-1).tolist()
            return time.perf_counter() - start

    names, orders = list(models), random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.perf_counter() + seconds
    for turn in range(WARM_UP_ROUNDS + MOST_ROUNDS):
        orders.shuffle(names)  # so that none always follows the same other
        for name in names:
            times[name].append(time_step(models[name], THEIRS.get(name)))
        if turn + 1 >= WARM_UP_ROUNDS + LEAST_ROUNDS and time.perf_counter() > deadline:
            break
    return {name: each[WARM_UP_ROUNDS:] for name, each in times.items()}


def speed_ratio(ours: list[float], theirs: list[float]) -> float:
    """Steps are compared within a round, since the host's speed drifts by more than they differ."""
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))


def table(
    models: dict[str, Any], cases: tuple[tuple[int, int], ...], free_bytes: int, seconds: float
) -> Iterator[str]:
    """Line by line, as they are measured."""
    columns = ["batch", "context", *models, *(f"{name} ÷ the faster SDPA" for name in OURS)]
    yield "| " + " | ".join(columns) + " |"
    yield "|" + "--:|" * len(columns)
    for wanted, context in cases:
        batch = batch_that_fits(models["cubinet"].config, wanted, context, free_bytes)
        cells = [
            str(batch) if batch == wanted else f"{batch} ({wanted} does not fit)",
            str(context),
        ]
        if batch:
            with torch.no_grad():
                times = step_seconds(models, batch, context, seconds)
            cells += [f"{batch / statistics.median(each):.1f}" for each in times.values()]
            for name in OURS:
                cells.append(f"{min(speed_ratio(times[name], times[n]) for n in THEIRS):.2f}")
            gc.collect()
            torch.cuda.empty_cache()
        yield "| " + " | ".join(cells + ["–"] * (len(columns) - len(cells))) + " |"


@click.command(help=__doc__)
@click.argument("catalog", default="artifacts")
@click.option(
    "--seconds", type=click.FloatRange(0), default=4.0, help="About how long a case runs."
)
def main(catalog: str, seconds: float) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("this needs a GPU, and a build of PyTorch for CUDA")
    try:
        opened = cubinet.Catalog.open(catalog)
        models = contenders(random_llama(LLAMA_8B, "cuda"), opened)
        versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
        click.echo(f"Tokens a second on {torch.cuda.get_device_name()}; {versions}\n")
        for line in table(models, CASES, torch.cuda.mem_get_info()[0], seconds):
            click.echo(line)
    except cubinet.Error as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
