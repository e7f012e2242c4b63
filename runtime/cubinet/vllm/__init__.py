"""`vllm serve MODEL --attention-backend CUBINET`; see docs/vllm.md.

vLLM calls `register` in every process wherever cubinet is installed, so this module imports nothing
of the backend. The others import vLLM's layers, and are imported when it asks for them.
"""

import os

__all__ = ["register"]

NAME = "CUBINET"
# vLLM builds a hybrid's first layers before it looks at any backend, and replaces a layer's class
# in the whole process. So the flag comes too late for those, and they have a switch of their own.
RECURRENT_SWITCH = "CUBINET_VLLM_RECURRENT"


def register() -> None:
    """The entry point in `vllm.general_plugins`. It may be called again."""
    try:
        from vllm.v1.attention.backends import registry
        from vllm.v1.attention.backends.mla.prefill import registry as prefill_registry
    except ImportError:  # an older vLLM, which must go on working
        return
    backends = registry.AttentionBackendEnum, prefill_registry.MLAPrefillBackendEnum
    if not all(hasattr(each, "register") for each in backends):  # nor does it take new names
        return
    if NAME not in backends[0].__members__:
        registry.register_backend(NAME, f"{__name__}._selection.CubinetSelector")
        prefill_registry.register_mla_prefill_backend(NAME, f"{__name__}._latent.LatentPrefill")

    switch = os.environ.get(RECURRENT_SWITCH) or "0"
    if switch not in ("0", "1"):
        raise ValueError(f"{RECURRENT_SWITCH} must be 0 or 1, not {switch!r}")
    if switch == "1":
        from . import _recurrent  # noqa: F401 (its classes register themselves)
