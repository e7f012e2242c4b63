"""`vllm serve MODEL --attention-backend CUBINET`; see docs/vllm.md.

vLLM calls `register` in every process wherever cubinet is installed, so this module imports nothing
of the backend. The others import vLLM's layers, and are imported when it asks for them.
"""

import os
from enum import Enum

__all__ = ["register"]

NAME = "CUBINET"
# vLLM builds a hybrid's first layers before it looks at any backend, and replaces a layer's class
# in the whole process. So the flag comes too late for those, and they have a switch of their own.
RECURRENT_SWITCH = "CUBINET_VLLM_RECURRENT"


def register() -> None:
    """The entry point in `vllm.general_plugins`. It may be called again."""
    if not _add_names():
        return
    switch = os.environ.get(RECURRENT_SWITCH) or "0"
    if switch not in ("0", "1"):
        raise ValueError(f"{RECURRENT_SWITCH} must be 0 or 1, not {switch!r}")
    if switch == "1":
        from . import _recurrent  # noqa: F401 (its classes register themselves)


def _add_names() -> bool:
    """False for an older vLLM, which must go on working."""
    try:
        from vllm.v1.attention.backends import registry
        from vllm.v1.attention.backends.mla.prefill import registry as prefill_registry
    except ImportError:
        return False
    enums = registry.AttentionBackendEnum, prefill_registry.MLAPrefillBackendEnum
    if not all(hasattr(each, "register") for each in enums):
        return False
    if NAME not in enums[0].__members__:
        registry.register_backend(NAME, f"{__name__}._selection.CubinetSelector")
        prefill_registry.register_mla_prefill_backend(NAME, f"{__name__}._latent.LatentPrefill")
        # A spawned engine or worker unpickles its configuration before it loads any plugin.
        for enum in enums:
            enum[NAME].__reduce_ex__ = lambda _, enum=enum: (_own_member, (enum,))
    return True


def _own_member(enum: type[Enum]) -> Enum:
    _add_names()
    return enum[NAME]
