"""A platform on which vLLM's own engine and its GPU model runner work without a GPU.

Triton interprets the runner's kernels, PyTorch runs the layers, and `emulation.py` stands in for
cubinet's kernels. Backends are selected by the CUDA platform's code, as for an H100.
"""

import sys
from contextlib import nullcontext
from types import ModuleType

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum


def cuda_platform():
    """Its module imports vLLM's compiled kernels, which need a driver."""
    kernels = "vllm._C_stable_libtorch"
    sys.modules.setdefault(kernels, ModuleType(kernels))
    from vllm.platforms.cuda import CudaPlatformBase

    return CudaPlatformBase


class HostPlatform(CpuPlatform):
    _enum = PlatformEnum.OOT  # so that layers take the GPU's ways, and not those for CPUs

    update_block_size_for_backend = classmethod(Platform.update_block_size_for_backend.__func__)

    @classmethod
    def get_attn_backend_cls(cls, *args, **keywords):
        return cuda_platform().get_attn_backend_cls.__func__(cls, *args, **keywords)

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def import_kernels(cls):
        pass


def gather_latents(
    src_cache,
    dst,
    block_table,
    cu_seq_lens,
    token_to_seq,
    num_tokens,
    kv_cache_dtype,
    scale,
    seq_starts,
):
    """What vLLM's CUDA kernel `gather_and_maybe_dequant_cache` does."""
    sequences, page_size = token_to_seq[:num_tokens], src_cache.shape[1]
    positions = torch.arange(num_tokens) - cu_seq_lens[sequences] + seq_starts[sequences]
    tokens = src_cache[block_table[sequences, positions // page_size], positions % page_size]
    dst[:num_tokens] = tokens.float() * (scale if kv_cache_dtype.startswith("fp8") else 1)


def install():
    vllm.platforms.current_platform = HostPlatform()
    from vllm import _custom_ops
    from vllm.v1.worker.cpu_worker import CPUWorker

    _custom_ops.gather_and_maybe_dequant_cache = gather_latents
    CPUWorker._maybe_get_memory_pool_context = lambda self, tag: nullcontext()
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
