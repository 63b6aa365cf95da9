"""ONNX Runtime's functions, and what they set for every later session of the process."""

import logging
import operator
from collections.abc import Sequence

from .._native import VERSION as TENON_VERSION
from .._settings import Value

# The release of ONNX Runtime whose API this follows. Programs compare it with the least they need.
VERSION = "1.32.0"

CPU_PROVIDER = "CPUExecutionProvider"
TENON_PROVIDER = "TenonExecutionProvider"

_LOG_LEVELS = [logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL]

# Tenon's settings, from `install`.
settings: dict[str, Value | Sequence[Value]] = {}
# From `set_seed`.
default_seed: int | None = None


def get_available_providers() -> list[str]:
    """Only the CPU's, whatever backends Tenon has: programs take any other for a GPU's."""
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """The names that a session takes without a warning."""
    return [TENON_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """Where inputs and outputs are."""
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Tenon {TENON_VERSION}, standing in for ONNX Runtime {VERSION}"


def set_seed(seed: int) -> None:
    """Makes the random operators of later sessions repeatable. The numbers are Tenon's own."""
    global default_seed
    default_seed = operator.index(seed) % 2**64


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger `tenon`, from 0 for verbose to 4 for fatal."""
    if not 0 <= severity < len(_LOG_LEVELS):
        raise RuntimeError(f"the log's severity must be from 0 to 4, not {severity}")
    logging.getLogger("tenon").setLevel(_LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing: Tenon's log has no levels of verbosity."""


def enable_telemetry_events() -> None:
    """Does nothing: Tenon has no telemetry."""


def disable_telemetry_events() -> None:
    """Does nothing: Tenon has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing: Tenon needs none of these libraries."""
