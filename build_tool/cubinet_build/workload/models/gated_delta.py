"""Linear attention by the gated delta rule: Qwen's Gated DeltaNet, and Kimi's KDA."""

from ...errors import BuildError
from . import CONVOLVING_ROLES, GATED_DELTA, Layer
from .config import Config

_KDA_TYPES = ("kimi_linear", "glm5_next")


def gated_delta_layer(config: Config) -> Layer | None:
    """None if the config's linear attention is of another kind, such as MiniMax's."""
    if config.model_type in _KDA_TYPES or config.section("linear_attn_config").sets("kda_layers"):
        return _kda(config)
    if config.model_type == "olmo_hybrid":
        return _gated_delta_net(_with_olmos_sizes(config))
    return _gated_delta_net(config) if config.get("linear_num_value_heads") else None


def _gated_delta_net(config: Config) -> Layer:
    heads, key_heads = config.size("linear_num_value_heads"), config.size("linear_num_key_heads")
    if heads % key_heads:
        raise BuildError(
            f"{config.where}: {heads} value heads cannot share {key_heads} key heads evenly"
        )
    return Layer(
        GATED_DELTA,
        CONVOLVING_ROLES,
        heads,
        key_heads,
        head_dim=config.size("linear_key_head_dim"),
        value_dim=config.size("linear_value_head_dim"),
        decay="head",
        conv_width=config.size("linear_conv_kernel_dim"),
    )


def _kda(config: Config) -> Layer:
    """The checkpoints' own section outranks transformers' names."""
    own = config.section("linear_attn_config")
    heads = own.size("num_heads", default=0) or config.size("linear_num_heads")
    dim = own.size("head_dim", default=0) or config.size("linear_head_dim")
    width = own.size("short_conv_kernel_size", default=0) or config.size("linear_conv_kernel_dim")
    return Layer(
        GATED_DELTA,
        CONVOLVING_ROLES,
        heads,
        heads,
        dim,
        value_dim=dim,
        decay="channel",
        conv_width=width,
    )


def _with_olmos_sizes(config: Config) -> Config:
    """Its class derives the sizes that are left out from those of its attention."""
    heads = config.size("num_attention_heads")
    key_heads = config.size("linear_num_key_heads", default=heads)
    derived = 3 * config.size("hidden_size") // (4 * key_heads)
    key_dim = config.size("linear_key_head_dim", default=derived)
    sizes = {
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": config.size("linear_num_value_heads", default=heads),
        "linear_key_head_dim": key_dim,
        "linear_value_head_dim": config.size("linear_value_head_dim", default=2 * key_dim),
    }
    return config.but(sizes)
