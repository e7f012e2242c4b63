"""From a model's name to its layers. Whatever is not understood becomes a layer that no built-in
family runs, so that the model is refused and not served in part."""

import re
from collections.abc import Iterator

from cubinet._format.spellings import canonical_value

from ...errors import BuildError
from ...files import read_json
from . import Layer, Model
from .attention import attention_layers
from .config import MAX_CONFIG_BYTES, Config, decoder_config, nested_configs
from .defaults import KNOWN_TYPES
from .kinds import lacks_attention, other_layers
from .mamba import mamba_reader
from .quantization import declared_cache_dtype
from .source import CONFIG_NAME, find_config

_GENERATES = re.compile(r"CausalLM|LMHead|ConditionalGeneration|GLMModel")


def read_model(name: str, tp: int, notes: list[str]) -> Model:
    """The model with the types that its checkpoint declares."""
    path = find_config(name)
    levels = nested_configs(read_json(path, MAX_CONFIG_BYTES), str(path))
    config = decoder_config(levels)
    reader = mamba_reader(config)
    layers = tuple(dict.fromkeys((reader or _transformer_layers)(config)))
    if not layers:
        raise BuildError(f"{config.where} describes neither attention nor a scan")
    if not (reader or config.model_type in KNOWN_TYPES):
        notes.append(
            f"{name}: the model_type {config.model_type[:80]!r} is not a known one, so it is "
            "judged by its config's fields alone; a trace shows what a program really needs"
        )
    for layer in layers:
        _check_split(name, layer, tp)
    dtype = config.get("dtype")
    cache_dtype = declared_cache_dtype(levels, path.parent if path.name == CONFIG_NAME else None)
    return Model(
        config.fields, layers, dtype and canonical_value(dtype), tp, cache_dtype=cache_dtype
    )


def _transformer_layers(config: Config) -> Iterator[Layer]:
    classes = config.words("architectures")
    known = config.model_type in KNOWN_TYPES
    if classes and not known and not any(map(_GENERATES.search, classes)):
        raise BuildError(f"{config.where}: {', '.join(sorted(classes))} does not generate text")
    yield from other_layers(config)
    if not lacks_attention(config):
        yield from attention_layers(config)


def _check_split(name: str, layer: Layer, tp: int) -> None:
    """Each GPU takes whole heads. Where there are fewer groups than GPUs, they are repeated."""

    def splits(gpus: int) -> bool:
        return layer.heads % gpus == 0 and (layer.groups % gpus == 0 or gpus % layer.groups == 0)

    if not splits(tp):
        possible = ", ".join(str(gpus) for gpus in range(1, 129) if splits(gpus))
        groups = f" in {layer.groups} groups" if layer.groups > 1 else ""
        raise BuildError(
            f"{name} cannot be split among {tp} GPUs: its {layer} have {layer.heads} heads"
            f"{groups}. --tp may be {possible}"
        )
