"""DeepSeek's multi-head latent attention, dense or with an indexer that makes it sparse."""

from . import ATTENTION_ROLES, INDEXER, LATENT, Layer
from .config import HEADS, Config

_WINDOW_WORDS = {"sliding_attention", "chunked_attention"}


def latent_layer(config: Config, is_sparse: bool) -> Layer:
    roles = (*ATTENTION_ROLES, INDEXER) if is_sparse else ATTENTION_ROLES
    if config.get("kv_lora_rank") is None:  # as in DeepSeek V4, which compresses along the tokens
        return Layer(f"unfamiliar {LATENT}", roles)
    if extra := _extra(config):
        return Layer(f"{LATENT} with {extra}", roles)
    heads = config.size(*HEADS)
    rope_dim = 0 if config.get("qk_rope_head_dim") == 0 else config.size("qk_rope_head_dim")
    value_dim = config.size("v_head_dim", default=0) or config.quotient(
        config.size("hidden_size"), heads, "heads"
    )
    return Layer(
        LATENT,
        roles,
        heads,
        groups=1,  # all heads read one cache, and each GPU has a copy
        head_dim=config.size("qk_nope_head_dim") + rope_dim,
        value_dim=value_dim,
        latent_dim=config.size("kv_lora_rank"),
        rope_dim=rope_dim,
    )


def _extra(config: Config) -> str:
    """What the layer has that DeepSeek's has not, if anything."""
    if config.sets(r"(.*_)?sinks?(_.*)?"):
        return "sinks"
    if config.sets("attn_logit_softcapping"):
        return "a softcap"
    slides = config.sets("sliding_window") and config.get("use_sliding_window") is not False
    return "a window" if slides or config.words("layer_types") & _WINDOW_WORDS else ""
