"""Launch ahead-of-time compiled GPU kernels from a catalog, with only the NVIDIA driver."""

from . import _ops
from ._arrays.tensor_map import TensorMap
from ._errors import ArgumentError, CatalogError, DriverError, Error, KernelNotFound
from ._loader.catalog import Catalog
from ._loader.kernel import Kernel
from ._loader.recording import Trace, record
from ._loader.scratch import workspace_bytes
from ._ops import *  # noqa: F403

__version__ = "0.2.0"
__all__ = [
    "ArgumentError",
    "Catalog",
    "CatalogError",
    "DriverError",
    "Error",
    "Kernel",
    "KernelNotFound",
    "TensorMap",
    "Trace",
    "record",
    "workspace_bytes",
]
__all__ += _ops.__all__
