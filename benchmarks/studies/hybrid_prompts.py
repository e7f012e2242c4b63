"""Tokens a second of a hybrid's prompt in transformers, with cubinet and without.

    python -m benchmarks.studies.hybrid_prompts [CATALOG] [--rounds N]

Needs a GPU with 80 GB, transformers, and a catalog of the default matrix (./artifacts unless
named). The weights are random. A pass fills a dynamic cache and gives the last token's logits, as
the first of `generate` does. Without cubinet a model runs on SDPA, and on transformers' own PyTorch
code unless a package of kernels is installed, which the heading then names.
"""

import importlib.util
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click
import torch
import transformers

import cubinet
import cubinet.transformers

# Each has about 9 billion weights, and the sizes of its class but for these.
HYBRIDS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [9, 18, 27], "mamba_d_state": 128},  # Mamba-2
    "qwen3_5_text": {},  # the gated delta rule
}
LENGTHS = 512, 2048, 8192
PEERS = "mamba_ssm", "causal_conv1d", "fla"


def random_model(model_type: str, changes: Mapping[str, Any]) -> Any:
    config = transformers.AutoConfig.for_model(model_type, **changes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def tokens_a_second(model: Any, length: int, rounds: int) -> float | None:
    """From the median pass after a first one. None if the pass does not fit in memory."""
    tokens, times = torch.randint(model.config.vocab_size, (1, length), device=model.device), []
    try:
        for _ in range(1 + rounds):
            tokens.sum().item()  # waits for the device
            start = time.perf_counter()
            with torch.no_grad():
                model(tokens, use_cache=True, logits_to_keep=1).logits.argmax(-1).tolist()
            times.append(time.perf_counter() - start)
    except torch.OutOfMemoryError:
        return None
    return length / statistics.median(times[1:])


def rows(
    model: Any, lengths: Sequence[int], rounds: int, catalog: cubinet.Catalog | None
) -> Iterator[list[str]]:
    for length in lengths:
        cubinet.transformers.enable(model, catalog=catalog)
        ours = tokens_a_second(model, length, rounds)
        cubinet.transformers.disable(model)
        theirs = tokens_a_second(model, length, rounds)
        torch.cuda.empty_cache()
        rates = [f"{rate:.0f}" if rate else "does not fit" for rate in (ours, theirs)]
        ratio = f"{ours / theirs:.2f}" if ours and theirs else "–"
        yield [model.config.model_type, str(length), *rates, ratio]


@click.command(help=__doc__)
@click.argument("catalog", default="artifacts")
@click.option("--rounds", type=click.IntRange(1), default=5, help="Timed passes of each case.")
def main(catalog: str, rounds: int) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("this needs a GPU, and a build of PyTorch for CUDA")
    peers = ", ".join(filter(importlib.util.find_spec, PEERS)) or "no package of kernels"
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__} with {peers}"
    click.echo(f"Tokens a second on {torch.cuda.get_device_name()}; {versions}\n")
    click.echo("| model | prompt | cubinet | transformers | ours ÷ theirs |\n|---|--:|--:|--:|--:|")
    try:
        opened = cubinet.Catalog.open(catalog)
        for model_type, changes in HYBRIDS.items():
            for cells in rows(random_model(model_type, changes), LENGTHS, rounds, opened):
                click.echo("| " + " | ".join(cells) + " |")
    except cubinet.Error as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
