"""What ONNX Runtime defines in its extension module."""

# ruff: noqa: F401, F403

from .._errors import *
from .._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .._process import (
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_seed,
)
from .._session import ModelMetadata, NodeArg
