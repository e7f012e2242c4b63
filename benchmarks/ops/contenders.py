"""All of the comparison that needs PyTorch: each family's arena, and the GPU that they share."""

import gc
import sys
from importlib import metadata

import torch

from cubinet_build.harness.gpu import Gpu

from .arena import Arena
from .attention_arena import AttentionArena
from .conv_arenas import ConvArena, ConvStepArena
from .delta_arenas import DeltaScanArena, DeltaStepArena
from .latent_arena import LatentArena
from .mamba_arenas import ScanArena, StepArena
from .prefill_arena import PrefillArena
from .results import ATTENTION, CONV, CONV_STEP, DELTA_SCAN, DELTA_STEP, LATENT, PREFILL, SCAN, STEP

ARENAS: dict[str, type[Arena]] = {
    ATTENTION: AttentionArena,
    PREFILL: PrefillArena,
    LATENT: LatentArena,
    SCAN: ScanArena,
    STEP: StepArena,
    DELTA_SCAN: DeltaScanArena,
    DELTA_STEP: DeltaStepArena,
    CONV: ConvArena,
    CONV_STEP: ConvStepArena,
}


def open_gpu() -> Gpu:
    """With PyTorch, and so the peers, queueing on its stream."""
    gpu = Gpu()
    torch.cuda.set_stream(torch.cuda.ExternalStream(gpu.stream))
    return gpu


def free_memory() -> None:
    """Gives the driver back what PyTorch keeps of a case, since the next one's inputs need it."""
    gc.collect()
    torch.cuda.empty_cache()


def versions() -> dict[str, str]:
    """Of the libraries that have been used so far."""
    used = [name for name in ("torch", "flashinfer", "fla", "triton") if name in sys.modules]
    found: dict[str, str] = {name: str(sys.modules[name].__version__) for name in used}
    for name in "mamba_ssm", "vllm":
        if name in sys.modules:
            try:
                found[name] = metadata.version(name)
            except metadata.PackageNotFoundError:
                found[name] = "of an unknown version"
    return found
