"""`attn_implementation="cubinet"` for Hugging Face transformers; see docs/transformers.md."""

from transformers import AttentionInterface, AttentionMaskInterface

from ._loader.catalog import Catalog, check_catalog
from ._transformers import expansion, settings
from ._transformers.dispatch import attend
from ._transformers.masks import make_mask

__all__ = ["register"]


def register(*, catalog: Catalog | None = None) -> None:
    """Offer transformers the attention "cubinet", for prompts and for decode steps.

    The latest call's `catalog` serves every model of the process.
    """
    if catalog is not None:
        check_catalog(catalog)
    settings.catalog = catalog
    expansion.defer_in_all_models()
    AttentionInterface.register("cubinet", attend)
    AttentionMaskInterface.register("cubinet", make_mask)
