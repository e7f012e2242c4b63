"""Whether tensor parallelism can split a model's layers among some GPUs."""

from ..errors import BuildError
from .engines import Engine
from .models import ATTENTION, GATED_DELTA, Layer, Model
from .serving import Serving

_MOST_GPUS_OFFERED = 128


def check_split(name: str, model: Model, serving: Serving) -> None:
    engine = serving.engine
    for layer in model.layers:
        if not _splits(layer, model.tp, engine):
            possible = (
                str(gpus)
                for gpus in range(1, _MOST_GPUS_OFFERED + 1)
                if all(_splits(each, gpus, engine) for each in model.layers)
            )
            groups = f" in {layer.groups} groups" if layer.groups > 1 else ""
            raise BuildError(
                f"{name} cannot be split among {model.tp} GPUs: its {layer} have {layer.heads} "
                f"heads{groups}. {serving.spelling('tp')} may be {', '.join(possible)}"
            )


def _splits(layer: Layer, gpus: int, engine: Engine) -> bool:
    """Each GPU takes whole heads and whole groups. The rules for repeating a group are vLLM's."""
    if layer.heads % gpus:
        return False
    if layer.groups % gpus == 0:
        return True
    if layer.kind == ATTENTION:
        return engine.repeats_kv_heads and gpus % layer.groups == 0
    return layer.groups == 1 and layer.kind != GATED_DELTA
