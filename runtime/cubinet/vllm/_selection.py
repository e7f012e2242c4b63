"""One name for both kinds of attention layer, though vLLM wants a class for each."""

from typing import Any, ClassVar

from ._attention import CubinetBackend
from ._latent import LatentBackend


class CubinetSelector(CubinetBackend):
    """vLLM validates a layer against the registered class, and then asks it which class to load.

    The second question does not describe the layer, and a draft model's kind may differ from its
    target's. So the answer is the class that was validated last.
    """

    _validated: ClassVar[Any] = CubinetBackend

    @classmethod
    def validate_configuration(cls, *, use_mla: bool, **layer: Any) -> list[str]:
        cls._validated = LatentBackend if use_mla else CubinetBackend
        return list(cls._validated.validate_configuration(use_mla=use_mla, **layer))

    @classmethod
    def full_cls_name(cls) -> tuple[str, str]:
        return cls._validated.__module__, cls._validated.__qualname__
