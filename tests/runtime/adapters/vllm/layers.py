"""Single layers of vLLM, with its own configuration, caches and metadata."""

import contextlib
import math
import tempfile
from pathlib import Path

import torch
import transformers
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    cleanup_dist_env_and_memory,
    ensure_model_parallel_initialized,
    init_distributed_environment,
)
from vllm.forward_context import set_forward_context
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import (
    KVCacheLayout,
    KVCacheTensor,
    compute_layout_strides,
    create_kv_cache_views,
)

from .engines import config_of, import_model

NAME = "model.layers.0.mixer"


@contextlib.contextmanager
def configured(device, model="llama", drafts=0, **options):
    """As it is while vLLM builds a model. `model` is a tiny one's name, or a config."""
    config = model if isinstance(model, transformers.PreTrainedConfig) else config_of(model)
    settings = {"attention_backend": "CUBINET", "dtype": "bfloat16", "max_model_len": 512}
    settings |= {"max_num_seqs": 16, "enforce_eager": True, "enable_prefix_caching": False}
    settings |= {"block_size": 16}
    if drafts:
        settings["speculative_config"] = {"method": "ngram_gpu", "num_speculative_tokens": drafts}
    import_model(config.architectures[0])
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        arguments = EngineArgs(folder, skip_tokenizer_init=True, **settings | options)
        config = arguments.create_engine_config()
        with set_current_vllm_config(config):
            backend = "nccl" if device == "cuda" else "gloo"
            init_distributed_environment(1, 0, Path(folder, "ranks").as_uri(), 0, backend)
            ensure_model_parallel_initialized(1, 1)
            torch.manual_seed(0)
            try:
                with torch.no_grad():
                    yield config
            finally:
                cleanup_dist_env_and_memory()


@contextlib.contextmanager
def building(config, device):
    with set_default_torch_dtype(config.model_config.dtype), torch.device(device):
        yield


def bind_cache(layer, config, device, pages, layout=KVCacheLayout.LBNHC):
    """Gives the layer the second of two layers' caches, full of NaN, and returns its builder."""
    spec = layer.get_kv_cache_config(config).spec
    size, strides = 2 * pages * spec.page_size_bytes, compute_layout_strides(spec, pages, 2, layout)
    raw = torch.full((size,), -1, dtype=torch.int8, device=device)
    placement = KVCacheTensor(size, ["other", NAME], *strides[:2])
    layer.bind_kv_cache(create_kv_cache_views(raw, spec, pages, layout, placement)[1])
    return builder_of(layer, config, device, spec)


def builder_of(layer, config, device, spec):
    return layer.get_attn_backend().get_builder_cls()(spec, [NAME], config, torch.device(device))


class Runner:
    """Keeps a batch's description at fixed addresses, and pads it, as vLLM's model runner does."""

    def __init__(self, config, device, sequences, width, page_size=None):
        self.config, self.device, self.page_size = (
            config,
            device,
            page_size or config.cache_config.block_size,
        )
        int32 = {"dtype": torch.int32, "device": device}
        self.starts, self.seq_lens = (torch.zeros(sequences + n, **int32) for n in (1, 0))
        self.table = torch.zeros(sequences, width, **int32)
        self.slots = torch.zeros(4096, dtype=torch.int64, device=device)

    def describe(self, seq_lens, query_lens, table, *, sequences=None, tokens=None, **fields):
        """`sequences` and `tokens` are those of a graph, to which the batch is padded."""
        sequences, tokens = sequences or len(seq_lens), tokens or sum(query_lens)
        padding = [0] * (sequences - len(seq_lens))
        starts = torch.tensor([0, *query_lens, *padding]).cumsum(0).int()
        lengths = torch.tensor([*seq_lens, *padding], dtype=torch.int32)
        slots = [
            row[position // self.page_size] * self.page_size + position % self.page_size
            for row, length, queries in zip(table, seq_lens, query_lens, strict=True)
            for position in range(length - queries, length)
            if self.page_size < math.inf
        ]
        self.starts[: sequences + 1], self.seq_lens[:sequences] = starts, lengths
        self.slots.fill_(-1)[: len(slots)] = torch.tensor(slots, dtype=torch.int64)
        self.table.zero_()
        for place, row in enumerate(table):
            self.table[place, : len(row)] = torch.tensor(row)
        return CommonAttentionMetadata(
            query_start_loc=self.starts[: sequences + 1],
            query_start_loc_cpu=starts,
            seq_lens=self.seq_lens[:sequences],
            seq_lens_cpu_upper_bound=lengths,
            num_reqs=sequences,
            num_actual_tokens=tokens,
            max_seq_len=max(seq_lens),
            block_table_tensor=self.table[:sequences],
            slot_mapping=self.slots[:tokens],
            **{"max_query_len": max(query_lens)} | fields,
        )

    def run(self, call, metadata, names=(NAME,)):
        metadata, slots = dict.fromkeys(names, metadata), dict.fromkeys(names, self.slots)
        with set_forward_context(metadata, self.config, slot_mapping=slots):
            return call()

    def capture(self, call, metadata):
        """Returns the replay. On the host, that repeats the call with the capture's metadata."""
        if self.device == "cpu":
            return lambda: self.run(call, metadata)
        self.run(call, metadata)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = self.run(call, metadata)
        return lambda: (graph.replay(), result)[1]


def relative_error(got, exact):
    """The worst of any row."""
    got, exact = (each.float().cpu().flatten(1) for each in (got, exact))
    return ((got - exact).norm(dim=1) / exact.norm(dim=1)).max().item()
