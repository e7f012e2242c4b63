"""The signs in a config of layers that are not plain softmax attention."""

from collections.abc import Iterator

from . import (
    ATTENTION_ROLES,
    CONVOLUTION,
    CONVOLVING_ROLES,
    DRAFT,
    LATENT,
    RECURRENT_ROLES,
    SHORT_CONVOLUTION,
    Layer,
)
from .config import HEADS, Config
from .defaults import OTHER_TYPES
from .gated_delta import gated_delta_layer

_ALIBI = "ALiBi attention"
_LINEAR = "linear attention"
_STATE_SPACE = "unfamiliar state-space"
BIDIRECTIONAL = "bidirectional attention"
SPARSE = "sparse attention"

# Kinds that take the place of plain attention, by the fields that give them away when set.
_ATTENTION_BY_FIELD = {
    LATENT: r"kv_lora_rank|qk_rope_head_dim",
    SPARSE: r"index(er)?_(topk|n_heads|head_dim).*|blocksparse_.*|sparse_config",
    "encoder-decoder attention": r"is_encoder_decoder|(num_)?encoder_attention_heads|d_kv",
    BIDIRECTIONAL: r"type_vocab_size",
    _ALIBI: r"(use_)?alibi",
}
# And those that only the model's code knows of.
_ATTENTION_BY_MODEL_TYPE = {
    "bloom": _ALIBI,
    "cpmant": "relative-position attention",
    "xlnet": "relative-position attention",
    "reformer": "hashed attention",
    "doge": "dynamic-mask attention",
}

# Kinds that carry a state of a fixed size. A hybrid has them beside its attention.
_RECURRENT_BY_FIELD = {
    _LINEAR: r"linear_(attn_config|conv_kernel_dim|(key_|value_)?head_dim)",
    SHORT_CONVOLUTION: r"conv_L_cache",
    "recurrent": r"lru_width|rescale_every|mlstm_.*",
    _STATE_SPACE: r"(?!.*dtype)(.*_)?(mamba|ssm)(_.*)?|state_size",
}
_RECURRENT_BY_WORD = {
    "linear_attention": _LINEAR,
    "conv": SHORT_CONVOLUTION,
    "recurrent": "recurrent",
}

# The words of a config's list of layers.
_ATTENTION_WORDS = {"attention", "full_attention", "sliding_attention", "chunked_attention"}
_SPARSE_WORDS = {
    "indexed_attention",
    "deepseek_sparse_attention",
    "qwen_sparse_attention",
    "minimax_m3_sparse",
}
_FEED_FORWARD_WORDS = {"mlp", "moe"}
_STATE_SPACE_WORDS = {"mamba", "linear_attention", "hybrid"}


def attention_kinds(config: Config) -> Iterator[str]:
    """What the config's attention is, if it is more than softmax attention."""
    config = config.but(config.section("attn_config").fields)
    yield from (kind for kind, fields in _ATTENTION_BY_FIELD.items() if config.sets(fields))
    if config.model_type in _ATTENTION_BY_MODEL_TYPE:
        yield _ATTENTION_BY_MODEL_TYPE[config.model_type]
    if _SPARSE_WORDS & _layer_words(config):
        yield SPARSE
    if config.get("position_embedding_type") == "alibi":
        yield _ALIBI
    if config.model_type == "baichuan" and config.size(*HEADS) == 40:  # the 13B models
        yield _ALIBI
    if config.get("use_bidirectional_attention") in (True, "all"):
        yield BIDIRECTIONAL


def other_layers(config: Config) -> Iterator[Layer]:
    """The layers that stand beside the attention. One whose name is not known keeps that name."""
    kinds = [kind for kind, fields in _RECURRENT_BY_FIELD.items() if config.sets(fields)]
    words = _layer_words(config) - _ATTENTION_WORDS - _SPARSE_WORDS - _FEED_FORWARD_WORDS
    if _STATE_SPACE in kinds:
        words -= _STATE_SPACE_WORDS
    if config.model_type == "xlstm":
        kinds.append("recurrent")
    kinds += (_RECURRENT_BY_WORD[word] for word in sorted(words & _RECURRENT_BY_WORD.keys()))
    for kind in kinds:
        yield _recurrent_layer(kind, config)
    for word in sorted(words - _RECURRENT_BY_WORD.keys()):
        yield Layer(word.replace("_", " "), ATTENTION_ROLES)


def lacks_attention(config: Config) -> bool:
    """Whether the config says that all its layers are recurrent. In doubt they are not."""
    if words := _layer_words(config):
        return words <= {*_RECURRENT_BY_WORD, *_FEED_FORWARD_WORDS, "mamba"}
    if config.model_type == "xlstm" or config.sets(r"rescale_every|mlstm_.*"):  # or RWKV
        return True
    may_attend = config.get(*HEADS) or config.model_type in OTHER_TYPES
    return not may_attend and any(other_layers(config)) and not any(attention_kinds(config))


def _layer_words(config: Config) -> set[str]:
    numbered = {"0": "linear_attention", "1": "attention"}  # as MiniMax's first models have them
    words = {numbered.get(word, word) for word in config.words("attn_type_list")}
    return words or config.words("layer_types", "layers_block_type", "block_types")


def _recurrent_layer(kind: str, config: Config) -> Layer:
    if kind == SHORT_CONVOLUTION:
        return Layer(kind, (CONVOLUTION, DRAFT), conv_width=config.size("conv_L_cache", default=0))
    if kind == _LINEAR and (layer := gated_delta_layer(config)):
        return layer
    config = config.but(config.section("linear_attn_config").fields)
    convolves = kind == _STATE_SPACE or config.sets(r"(.*_)?conv(1d)?(_.*)?")
    return Layer(kind, CONVOLVING_ROLES if convolves else RECURRENT_ROLES)
