"""The fields of a `config.json`, with the defaults that its writer left out."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import BuildError, clipped
from ...files import Table
from .defaults import ALIASES, DECODER_TYPES, KNOWN_TYPES, OTHER_TYPES

MAX_CONFIG_BYTES = 16 << 20  # quantised models list every one of their modules
HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
_DECODER_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
_MOST = 1 << 24  # of any size


@dataclass(frozen=True)
class Config:
    fields: Table
    where: str  # names it in errors
    model_type: str = ""

    def get(self, *names: str) -> Any:
        """The first of these synonyms that has a value."""
        return next((self.fields[n] for n in names if self.fields.get(n) is not None), None)

    def sets(self, pattern: str) -> bool:
        """Whether a field of such a name is there, and is not null, false, zero or empty."""
        return any(value and re.fullmatch(pattern, name) for name, value in self.fields.items())

    def text(self, *names: str) -> str:
        for name in names:
            if (value := self.fields.get(name)) is not None:
                if not isinstance(value, str):
                    raise self.wrong(name, "a string")
                return value.strip()
        return ""

    def size(self, *names: str, default: int | None = None) -> int:
        name = next((name for name in names if self.fields.get(name) not in (None, "auto")), None)
        if name is None:
            if default is None:
                raise BuildError(
                    f"{self.where} has no {names[0]}; is it a language model's config.json?"
                )
            return default
        value = self.fields[name]
        if type(value) not in (int, float) or not 1 <= value <= _MOST or value % 1:
            raise self.wrong(name, "a positive integer")
        return int(value)

    def quotient(self, width: int, parts: int, what: str) -> int:
        if width % parts:
            raise BuildError(f"{self.where}: a width of {width} is no multiple of {parts} {what}")
        return width // parts

    def words(self, *names: str) -> set[str]:
        for name in names:
            if (value := self.fields.get(name)) is not None:
                if not isinstance(value, list):
                    raise self.wrong(name, "a list")
                return set(map(str, value))
        return set()

    def section(self, name: str) -> "Config":
        fields = self.fields.get(name) or {}
        if not isinstance(fields, dict):
            raise self.wrong(name, "an object")
        return Config(fields, f"{self.where}: {clipped(name)}", self.model_type)

    def but(self, changes: Table) -> "Config":
        return Config(self.fields | changes, self.where, self.model_type)

    def wrong(self, name: str, wanted: str) -> BuildError:
        value = json.dumps(self.fields[name], ensure_ascii=False)[:80]
        return BuildError(f"{self.where}: {clipped(name)} must be {wanted}, not {value}")


def nested_configs(document: Table, where: str) -> list[Config]:
    """From the whole file down to the text decoder's part, which a multimodal model nests."""
    levels = [Config(document, where)]
    while inner := next((key for key in _DECODER_KEYS if levels[-1].get(key)), None):
        levels.append(levels[-1].section(inner))
    return levels


def decoder_config(levels: Sequence[Config]) -> Config:
    """The innermost config with its defaults. Its dtype is the outermost one, as in the engines."""
    model_type = ""
    for config in levels:
        stated = config.text("model_type").lower().replace("-", "_").removesuffix("_text")
        model_type = ALIASES.get(stated, stated) or DECODER_TYPES.get(model_type, model_type)
    defaults = KNOWN_TYPES.get(model_type) or OTHER_TYPES.get(model_type, {})
    dtypes = (config.text("dtype", "torch_dtype") for config in levels)
    dtype = next(filter(None, dtypes), defaults.get("dtype"))
    return Config(defaults | levels[-1].fields | {"dtype": dtype}, levels[-1].where, model_type)
