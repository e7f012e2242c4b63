"""Mamba and its hybrids. Each names the same few sizes in its own way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from . import ATTENTION_ROLES, CONVOLUTION, CONVOLVING_ROLES, MAMBA_2, Layer
from .attention import attention_layers
from .config import Config

_SCAN_WORDS = {"mamba", "linear_attention", "hybrid", "M"}
_ATTENTION_WORDS = {"attention", "full_attention", "hybrid", "*"}
_FEED_FORWARD_WORDS = {"mlp", "moe", "-", "E"}


def mamba_reader(config: Config) -> Callable[[Config], Iterator[Layer]] | None:
    return _mamba_ssm if "ssm_cfg" in config.fields else _READERS.get(config.model_type)


def _mamba_1(config: Config) -> Iterator[Layer]:
    yield _selective_scan(config)


def _selective_scan(config: Config) -> Layer:
    state_size = config.size("state_size", "mamba_d_state", "d_state", default=16)
    return Layer("Mamba-1", CONVOLVING_ROLES, state_size=state_size)


def _jamba(config: Config) -> Iterator[Layer]:
    return _hybrid({"hybrid"}, _selective_scan(config), config)


def _zamba(config: Config) -> Iterator[Layer]:
    return _zamba_hybrid(_selective_scan(config), config)


def _mamba_2(config: Config) -> Iterator[Layer]:
    yield Layer(
        MAMBA_2,
        CONVOLVING_ROLES,
        heads=config.size("num_heads", default=128),
        groups=config.size("n_groups", default=8),
        head_dim=config.size("head_dim", default=64),
        state_size=config.size("state_size", default=128),
        conv_width=config.size("conv_kernel", default=4),
    )


def _mamba_ssm(config: Config) -> Iterator[Layer]:
    """The format of the original checkpoints, whose defaults are those of mamba_ssm's modules."""
    scan, width = config.section("ssm_cfg"), config.size("d_model")
    if scan.get("layer") == "Mamba2":
        head_dim = scan.size("headdim", default=64)
        inner = scan.size("d_ssm", default=scan.size("expand", default=2) * width)
        yield Layer(
            MAMBA_2,
            CONVOLVING_ROLES,
            heads=scan.quotient(inner, head_dim, "a head"),
            groups=scan.size("ngroups", default=1),
            head_dim=head_dim,
            state_size=scan.size("d_state", default=128),
            conv_width=scan.size("d_conv", default=4),
        )
    else:
        yield _selective_scan(scan)
    if config.get("attn_layer_idx"):
        attention = config.section("attn_cfg")
        sizes = {"d_model": width, "num_kv_heads": attention.get("num_heads_kv")}
        for layer in attention_layers(attention.but(sizes)):
            if attention.get("d_conv"):  # over queries, keys and values
                roles = (*layer.roles, CONVOLUTION)
                yield replace(layer, roles=roles, conv_width=attention.size("d_conv"))
            else:
                yield layer


def _nemotron_h(config: Config) -> Iterator[Layer]:
    pattern = set(config.text("hybrid_override_pattern") or "M*")
    scan = Layer(
        MAMBA_2,
        CONVOLVING_ROLES,
        heads=config.size("mamba_num_heads", default=128),
        groups=config.size("mamba_n_groups", "n_groups", default=8),
        head_dim=config.size("mamba_head_dim", default=64),
        state_size=config.size("ssm_state_size", default=128),
        conv_width=config.size("mamba_d_conv", "conv_kernel", default=4),
    )
    head_dim = config.size("head_dim", "attention_head_dim", default=128)
    words = config.words("layers_block_type", "layer_types") or pattern
    return _hybrid(words, scan, config.but({"head_dim": head_dim}))


def _bamba(config: Config) -> Iterator[Layer]:
    words = {"hybrid" if config.get("attn_layer_indices") else "mamba"}
    return _hybrid(words, _prefixed_scan(config), config)


def _granite(config: Config) -> Iterator[Layer]:
    words = config.words("layer_types", "layers_block_type") or {"mamba"}
    return _hybrid(words, _prefixed_scan(config), config)


def _falcon_h1(config: Config) -> Iterator[Layer]:
    return _hybrid({"hybrid"}, _prefixed_scan(config), config)


def _zamba_2(config: Config) -> Iterator[Layer]:
    heads = config.size("n_mamba_heads", default=8)
    expanded = config.size("mamba_expand", default=2) * config.size("hidden_size")
    head_dim = config.size("mamba_headdim", default=0) or config.quotient(expanded, heads, "heads")
    scan = Layer(
        MAMBA_2,
        CONVOLVING_ROLES,
        heads,
        groups=config.size("mamba_ngroups", default=1),
        head_dim=head_dim,
        state_size=config.size("mamba_d_state", default=64),
        conv_width=config.size("mamba_d_conv", default=4),
    )
    return _zamba_hybrid(scan, config)


def _zamba_hybrid(scan: Layer, config: Config) -> Iterator[Layer]:
    """Its attention reads the hidden state and the embeddings side by side."""
    head_dim = config.size("attention_head_dim", default=0) or config.quotient(
        2 * config.size("hidden_size"), config.size("num_attention_heads"), "heads"
    )
    words = config.words("layers_block_type") or {"hybrid"}
    return _hybrid(words, scan, config.but({"head_dim": head_dim}))


def _prefixed_scan(config: Config) -> Layer:
    heads = config.size("mamba_n_heads", default=128)
    expanded = config.size("mamba_expand", default=2) * config.size("hidden_size")
    head_dim = config.size("mamba_d_head", default=0) or config.quotient(
        config.size("mamba_d_ssm", default=expanded), heads, "heads"
    )
    return Layer(
        MAMBA_2,
        CONVOLVING_ROLES,
        heads,
        groups=config.size("mamba_n_groups", default=1),
        head_dim=head_dim,
        state_size=config.size("mamba_d_state", default=256),
        conv_width=config.size("mamba_d_conv", default=4),
    )


def _hybrid(words: set[str], scan: Layer, attention: Config) -> Iterator[Layer]:
    """`words` are the config's own names for the layers that it has."""
    if words & _SCAN_WORDS:
        yield scan
    if words & _ATTENTION_WORDS:
        yield from attention_layers(attention)
    for word in sorted(words - _SCAN_WORDS - _ATTENTION_WORDS - _FEED_FORWARD_WORDS):
        yield Layer(word, ATTENTION_ROLES)


_READERS = {
    **dict.fromkeys(("mamba", "falcon_mamba"), _mamba_1),
    **dict.fromkeys(("jamba", "phi4flash"), _jamba),
    "zamba": _zamba,
    "mamba2": _mamba_2,
    "nemotron_h": _nemotron_h,
    "bamba": _bamba,
    "granitemoehybrid": _granite,
    "falcon_h1": _falcon_h1,
    "zamba2": _zamba_2,
}
