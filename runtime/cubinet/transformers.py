"""Hugging Face transformers' models on cubinet's kernels; see docs/transformers.md."""

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from ._errors import ArgumentError
from ._loader.catalog import Catalog, check_catalog
from ._transformers import expansion, paged, routing, settings
from ._transformers.dispatch import attend
from ._transformers.masks import make_mask

__all__ = ["disable", "enable", "register"]


def enable(model: PreTrainedModel, *, catalog: Catalog | None = None) -> None:
    """Run this model's attention, Mamba-2, delta-rule and convolution layers on cubinet.

    A layer or a pass that the kernels cannot serve is an error. No other model changes.
    """
    _check_model(model)
    if catalog is not None:
        check_catalog(catalog)
    _offer_attention()
    routing.enable(model, catalog)


def disable(model: PreTrainedModel) -> None:
    """Undo `enable`."""
    _check_model(model)
    routing.disable(model)


def register(*, catalog: Catalog | None = None) -> None:
    """Offer transformers the attention "cubinet", which leaves to PyTorch what it cannot serve.

    The latest call's `catalog` serves every model of the process that was not enabled.
    """
    if catalog is not None:
        check_catalog(catalog)
    settings.catalog = catalog
    _offer_attention()


def _offer_attention() -> None:
    expansion.defer_in_all_models()
    AttentionInterface.register("cubinet", attend)
    AttentionInterface.register(paged.NAME, paged.attend)
    AttentionMaskInterface.register("cubinet", make_mask)


def _check_model(model: object) -> None:
    if not isinstance(model, PreTrainedModel):
        raise ArgumentError(
            f"model must be a transformers.PreTrainedModel, not {type(model).__name__}"
        )
