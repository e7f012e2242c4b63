"""The JSON file that `compare` writes and `publish` reads."""

from pathlib import Path
from typing import Literal

import click
import msgspec

FLOOR = "floor"
OURS = "cubinet"
BATCH_INVARIANT = "cubinet-batch-invariant"
APPEND = "cubinet-append"
FP16 = "cubinet-fp16"
APART = "cubinet-apart"  # a mixed batch as two calls
XQA = "XQA"
FLASHINFER = "FlashInfer"
FA3 = "FlashAttention-3"
FLASH_MLA = "FlashMLA"
MAMBA_SSM = "mamba_ssm"
FLA = "fla"
VLLM = "vLLM"

ATTENTION, PREFILL = "decode_attention", "prefill_attention"
LATENT = "latent_attention"
SCAN, STEP = "chunk_scan", "scan_step"
DELTA_SCAN, DELTA_STEP = "gated_delta_scan", "gated_delta_step"
CONV, CONV_STEP = "causal_conv", "causal_conv_step"
CONTENDERS = {
    ATTENTION: (FLOOR, OURS, XQA, FLASHINFER, FA3, BATCH_INVARIANT, APPEND, FP16),
    PREFILL: (FLOOR, OURS, FA3, BATCH_INVARIANT, APART),
    LATENT: (FLOOR, OURS, FLASH_MLA, FA3, BATCH_INVARIANT),
    SCAN: (FLOOR, OURS, MAMBA_SSM),
    STEP: (FLOOR, OURS, MAMBA_SSM, FLASHINFER),
    DELTA_SCAN: (FLOOR, OURS, FLA),
    DELTA_STEP: (FLOOR, OURS, VLLM),
    CONV: (FLOOR, OURS, VLLM, FLA),
    CONV_STEP: (FLOOR, OURS, VLLM, FLA),
}


def peers_of(family: str) -> list[str]:
    return [name for name in CONTENDERS[family] if not name.startswith((FLOOR, OURS))]


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    # "crashed" is a failure that took the process or its CUDA context with it.
    status: Literal["ok", "unsupported", "wrong", "failed", "crashed"]
    microseconds: float | None = None
    error: float | None = None  # of the worst token, against float64
    detail: str = ""
    scratch_bytes: int | None = None  # the peak of a call, besides its inputs and results
    run: int = 0  # which of the file's runs measured it


class Case(msgspec.Struct):
    group: str
    read_bytes: int
    outcomes: dict[str, Outcome] = {}
    family: str = ATTENTION
    written_bytes: int = 0
    flops: int = 0

    def microseconds(self, contender: str) -> float | None:
        """The contender's time, if its result was right."""
        outcome = self.outcomes.get(contender)
        return outcome.microseconds if outcome and outcome.status == "ok" else None

    def teraflops_per_second(self, contender: str) -> float | None:
        time = self.microseconds(contender)
        return time and self.flops / time / 1e6

    def ratio(self, contender: str, baseline: str = FLOOR) -> float | None:
        time, baseline_time = self.microseconds(contender), self.microseconds(baseline)
        return time / baseline_time if time and baseline_time else None

    def over_best_peer(self) -> float | None:
        ratios = (self.ratio(OURS, peer) for peer in peers_of(self.family))
        return max(filter(None, ratios), default=None)


class Results(msgspec.Struct):
    format: Literal[2] = 2
    device: str = ""
    runs: list[dict[str, str]] = []  # the libraries' versions in each
    cases: dict[str, Case] = {}
    host_microseconds: dict[str, dict[str, float]] = {}  # of an eager call, by family and contender

    def cases_of(self, family: str) -> dict[str, Case]:
        return {name: case for name, case in self.cases.items() if case.family == family}


def load(path: Path) -> Results:
    return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Results)


def load_to_extend(path: Path, device: str) -> Results:
    """What `path` holds, if it exists. Times from different GPUs must not meet in one table."""
    try:
        results = load(path) if path.exists() else Results()
    except (msgspec.MsgspecError, ValueError) as error:
        raise click.ClickException(f"{path} cannot be added to: {error}") from None
    if results.device not in ("", device):
        raise click.ClickException(f"{path} was measured on {results.device}, not on {device}")
    results.device = device
    return results


def save(results: Results, path: Path) -> None:
    """By rename, so that a run that is killed leaves all that it had measured."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")
    partial.replace(path)
