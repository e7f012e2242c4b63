"""From a model's name to its layers. Whatever is not understood becomes a layer that no built-in
family runs, so that the model is refused and not served in part."""

import re
from collections.abc import Iterator
from pathlib import Path

from cubinet._format.spellings import canonical_value

from ...errors import BuildError, abridged, clipped
from ...files import read_json
from . import Layer, Model
from .attention import WIDTH, attention_layers
from .config import MAX_CONFIG_BYTES, Config, decoder_config, nested_configs
from .defaults import KNOWN_TYPES
from .kinds import lacks_attention, other_layers
from .mamba import mamba_reader
from .quantization import declared_cache_dtype
from .source import CONFIG_NAME, find_config

_GENERATES = re.compile(r"CausalLM|LMHead|ConditionalGeneration|GLMModel")
_MOST_LAYERS = 256  # distinct ones; a real model has a few


def read_model(name: str, tp: int, notes: list[str], folder: Path = Path()) -> Model:
    """The model with the types that its checkpoint declares. A relative path starts at `folder`."""
    path = find_config(name, folder)
    levels = nested_configs(read_json(path, MAX_CONFIG_BYTES), str(path))
    config = decoder_config(levels)
    reader = mamba_reader(config)
    layers = tuple(dict.fromkeys((reader or _transformer_layers)(config)))
    if not layers:
        raise BuildError(f"{config.where} describes neither attention nor a scan")
    if len(layers) > _MOST_LAYERS:
        raise BuildError(
            f"{config.where} has {len(layers):,} different layers, and the limit is "
            f"{_MOST_LAYERS}: {abridged([clipped(layer.kind) for layer in layers])}"
        )
    if not (reader or config.model_type in KNOWN_TYPES):
        notes.append(
            f"{name}: the model_type {config.model_type[:80]!r} is not a known one, so it is "
            "judged by its config's fields alone; a trace shows what a program really needs"
        )
    dtype = config.get("dtype")
    cache_dtype = declared_cache_dtype(levels, path.parent if path.name == CONFIG_NAME else None)
    # Hooks may count on transformers' name for the width, whatever the config calls it.
    width = config.get("n_embed", *WIDTH)
    fields = config.fields | ({"hidden_size": width} if width else {})
    return Model(fields, layers, dtype and canonical_value(dtype), tp, cache_dtype=cache_dtype)


def _transformer_layers(config: Config) -> Iterator[Layer]:
    classes = config.words("architectures")
    known = config.model_type in KNOWN_TYPES
    if classes and not known and not any(map(_GENERATES.search, classes)):
        names = abridged(sorted(map(clipped, classes)))
        raise BuildError(f"{config.where}: {names} does not generate text")
    yield from other_layers(config)
    if not lacks_attention(config):
        yield from attention_layers(config)
