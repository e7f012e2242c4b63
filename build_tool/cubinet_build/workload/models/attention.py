"""The attention layers of a config, and their sizes."""

from collections.abc import Iterator

from ...errors import BuildError
from . import ATTENTION, ATTENTION_ROLES, LATENT, PREFILL, Layer
from .config import HEADS, Config
from .kinds import BIDIRECTIONAL, SPARSE, attention_kinds
from .latent import latent_layer

_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num", "n_head_kv")
_HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "dim_head", "hidden_size_per_head")
WIDTH = ("hidden_size", "n_embd", "d_model")


def attention_layers(config: Config) -> Iterator[Layer]:
    if config.get("use_mla") is False:  # DeepSeek's small vision models
        config = config.but(dict.fromkeys(("kv_lora_rank", "qk_rope_head_dim", "v_head_dim")))
    kinds = list(attention_kinds(config))
    # Sparse models keep plain attention for some layers, or for short sequences.
    has_plain = set(kinds) <= {SPARSE}
    if LATENT in kinds:
        yield latent_layer(config, is_sparse=SPARSE in kinds)
        kinds = [kind for kind in kinds if kind not in (LATENT, SPARSE)]
    for kind in kinds:
        yield Layer(kind, (PREFILL,) if kind == BIDIRECTIONAL else ATTENTION_ROLES)
    if has_plain:
        yield from _plain_layers(config)


def _plain_layers(config: Config) -> Iterator[Layer]:
    yield _layer(config)
    # Some models give a few of their layers other sizes.
    overrides = config.section("per_layer_config")
    for layer in overrides.fields:
        yield _layer(config.but(overrides.section(layer).fields))
    if config.get("global_head_dim") and config.get("per_layer_config") is None:
        sizes = {"head_dim": config.size("global_head_dim")}
        if config.get("num_global_key_value_heads") and config.get("attention_k_eq_v") is not False:
            sizes["num_key_value_heads"] = config.size("num_global_key_value_heads")
        yield _layer(config.but(sizes))
    if sliding := {k[4:]: v for k, v in config.fields.items() if k.startswith("swa_") and v}:
        yield _layer(config.but(sliding))


def _layer(config: Config) -> Layer:
    heads = config.size(*HEADS)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    else:
        stated = config.section("attn_config").size("kv_n_heads", default=heads)
        kv_heads = config.size(*_KV_HEADS, default=stated)
    if heads % kv_heads:
        raise BuildError(f"{config.where}: {heads} heads cannot share {kv_heads} KV heads evenly")
    head_dim = config.size(*_HEAD_DIM, default=0) or config.quotient(_width(config), heads, "heads")
    if config.size("v_head_dim", default=head_dim) != head_dim:
        return Layer("attention with values and keys of different sizes", ATTENTION_ROLES)
    return Layer(ATTENTION, ATTENTION_ROLES, heads, kv_heads, head_dim)


def _width(config: Config) -> int:
    """An older Falcon's n_embed outranks the default of hidden_size."""
    return config.size("n_embed", default=0) or config.size(*WIDTH)
