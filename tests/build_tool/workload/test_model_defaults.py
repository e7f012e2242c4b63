"""A config with a key left out is read as transformers' own class reads it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from cubinet_build.errors import BuildError
from cubinet_build.workload.models import Layer
from cubinet_build.workload.models.defaults import DECODER_TYPES, KNOWN_TYPES, OTHER_TYPES
from cubinet_build.workload.models.reading import read_model

transformers = pytest.importorskip("transformers", reason="needs transformers' config classes")

REFUSED = "refused"
# The kind of the layers that transformers calls linear attention, where that is not their kind.
STATE_SPACE = {
    **dict.fromkeys(["mamba", "falcon_mamba", "jamba", "zamba"], "Mamba-1"),
    **dict.fromkeys(
        ["mamba2", "bamba", "falcon_h1", "granitemoehybrid", "nemotron_h", "zamba2"], "Mamba-2"
    ),
}
# The attributes that a model's code reads for a scan's heads, groups, head, state and convolution.
SCAN_SIZES = {
    "mamba2": "num_heads n_groups head_dim state_size conv_kernel",
    "nemotron_h": "mamba_num_heads n_groups mamba_head_dim ssm_state_size conv_kernel",
    "zamba2": "n_mamba_heads mamba_ngroups mamba_headdim mamba_d_state mamba_d_conv",
}
PREFIXED_SIZES = "mamba_n_heads mamba_n_groups mamba_d_head mamba_d_state mamba_d_conv"
# So that attention, which these classes have none of by default, is compared too.
WITH_ATTENTION = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"]},
}


@pytest.fixture
def read(tmp_path):
    def layers(fields):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(fields))
        try:
            model = read_model(str(path), 1, [])
        except BuildError:
            return REFUSED
        return {
            replace(layer, roles=tuple({"indexer"} & set(layer.roles))) for layer in model.layers
        }

    return layers


def decoder_class(model_type):
    classes = transformers.CONFIG_MAPPING
    return classes[f"{model_type}_text" if f"{model_type}_text" in classes else model_type]


def attention_sizes(config):
    heads = config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", heads)
    if config.model_type == "falcon":
        shared = config.multi_query and not config.new_decoder_architecture
        kv_heads = 1 if shared else config.num_kv_heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size / heads
    return heads, kv_heads or heads, head_dim


def latent_layer(config):
    return Layer(
        "latent attention",
        ("indexer",) if hasattr(config, "index_topk") else (),
        config.num_attention_heads,
        groups=1,
        head_dim=config.qk_nope_head_dim + config.qk_rope_head_dim,
        value_dim=config.v_head_dim,
        latent_dim=config.kv_lora_rank,
        rope_dim=config.qk_rope_head_dim,
    )


def recurrent_layer(config):
    if hasattr(config, "linear_conv_kernel_dim"):
        layer = Layer("gated delta rule", (), conv_width=config.linear_conv_kernel_dim)
        if config.model_type == "kimi_linear":
            heads, dim = config.linear_num_heads, config.linear_head_dim
            return replace(
                layer, heads=heads, groups=heads, head_dim=dim, value_dim=dim, decay="channel"
            )
        return replace(
            layer,
            heads=config.linear_num_value_heads,
            groups=config.linear_num_key_heads,
            head_dim=config.linear_key_head_dim,
            value_dim=config.linear_value_head_dim,
            decay="head",
        )
    kind = STATE_SPACE.get(config.model_type, "linear attention")
    if kind == "Mamba-1":
        name = "mamba_d_state" if hasattr(config, "mamba_d_state") else "state_size"
        return Layer(kind, (), state_size=getattr(config, name))
    if kind != "Mamba-2":
        return Layer(kind, ())
    names = SCAN_SIZES.get(config.model_type, PREFIXED_SIZES).split()
    *sizes, width = (getattr(config, name) for name in names)
    return Layer(kind, (), *sizes, conv_width=width)


def expected_layers(config):
    types = set(getattr(config, "layer_types", None) or ["full_attention"])
    if config.model_type == "jamba":
        types = {"hybrid"}
    layers = set()
    if types & {"linear_attention", "hybrid"}:
        layers.add(recurrent_layer(config))
    if hasattr(config, "conv_L_cache"):  # in doubt it has some, although its default has none
        layers.add(Layer("convolution", (), conv_width=config.conv_L_cache))
    if hasattr(config, "kv_lora_rank"):
        layers.add(latent_layer(config))
    elif types - {"linear_attention", "mlp", "moe"}:
        for each in config.per_layer_config if config.is_heterogeneous else [config]:
            heads, kv_heads, head_dim = attention_sizes(each)
            if heads % kv_heads or head_dim % 1:
                return REFUSED
            layers.add(Layer("attention", (), heads, kv_heads, head_dim))
    return layers


def saved_configs(model_type):
    """The class's own config, and one of other sizes, in which no default is a quotient by luck."""
    cls = decoder_class(model_type)
    plain = cls(**WITH_ATTENTION.get(model_type, {}))
    sizes = {"hidden_size": 2 * plain.hidden_size}
    if model_type == "mamba2":
        sizes["num_heads"] = 2 * plain.num_heads
    if model_type == "glm4_moe":
        sizes["hidden_size"] = 6144  # its default is no multiple of its heads
    sizes = {cls.attribute_map.get(name, name): size for name, size in sizes.items()}
    return [plain.to_dict(), cls(**WITH_ATTENTION.get(model_type, {}), **sizes).to_dict()]


@pytest.mark.parametrize("model_type", KNOWN_TYPES)
def test_a_known_type_is_read_as_its_class_reads_it(read, model_type):
    cls, compared = decoder_class(model_type), 0
    for saved in saved_configs(model_type):
        cases = {key: {k: v for k, v in saved.items() if k != key} for key in saved}
        cases["model_type"] = {"model_type": cls.model_type}  # this stays, and all else goes
        for key, fields in cases.items():
            try:
                config = cls(**json.loads(json.dumps(fields)))
            except Exception:  # without the key the class refuses it, so no server loads it
                continue
            expected = expected_layers(config)
            assert read(fields) == expected, f"for {key}"
            compared += expected != REFUSED
    assert compared > 10


def summary(layers):
    kinds = {(layer.kind, layer.head_dim, layer.latent_dim) for layer in layers}
    # A class may list a sparse layer under a name of its own as well.
    if any(layer.roles or "sparse" in layer.kind for layer in layers):
        return {kind for kind in kinds if not re.search("sparse|compressed", kind[0])}, "sparse"
    return kinds


def only_its_size(saved):
    size = ("model_type", "hidden_size", "num_attention_heads", "d_model", "n_heads")
    return {key: saved[key] for key in size if key in saved}


@pytest.mark.parametrize("model_type", OTHER_TYPES)
def test_another_type_keeps_its_kinds_and_heads_when_only_its_size_is_stated(read, model_type):
    if not {model_type, f"{model_type}_text"} & set(transformers.CONFIG_MAPPING):
        pytest.skip("needs a newer transformers")
    saved = decoder_class(model_type)().to_dict()
    assert summary(read(only_its_size(saved))) == summary(read(saved))


def test_no_decoder_is_read_as_another_when_only_its_size_is_stated(read):
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    compared, misread = 0, []
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        cls = decoder_class(model_type)
        if cls.sub_configs or hasattr(cls, "type_vocab_size"):  # a wrapper, or BERT's kin
            continue
        saved = cls().to_dict()
        whole, short = read(saved), read(only_its_size(saved))
        if REFUSED not in (whole, short):
            compared += 1
            misread += [model_type] if summary(whole) != summary(short) else []
    assert compared > 100
    assert misread == []


def test_every_class_with_latent_attention_has_its_defaults_here():
    models = Path(transformers.__file__).with_name("models")
    latent = {
        file.parent.name
        for file in models.glob("*/configuration_*.py")
        if "qk_rope_head_dim" in file.read_text(encoding="utf-8")
    }
    assert "deepseek_v3" in latent
    assert latent <= {*KNOWN_TYPES, *OTHER_TYPES}


@pytest.mark.parametrize("wrapper", DECODER_TYPES)
def test_a_nested_config_without_a_type_has_its_wrappers_decoder(wrapper):
    cls = transformers.CONFIG_MAPPING[wrapper.replace("blip_2", "blip-2")]
    decoder = cls(text_config={"vocab_size": 1000}).get_text_config()
    assert decoder.model_type.removesuffix("_text") == DECODER_TYPES[wrapper]
