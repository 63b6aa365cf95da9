"""The options of a session and of a run.

Most only tune ONNX Runtime's speed or memory, so they are kept and have no effect. One that would
change results, or write a model, is refused.
"""

import operator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from . import _errors

# The configuration entries that Tenon cannot honour, with the value that turns each off.
_REFUSED_ENTRIES = {
    "ep.context_enable": "0",
    "mlas.qnbit.force_fp32": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.optimized_model_filepath": "",
    "session.set_denormal_as_zero": "0",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(setting: str) -> NoReturn:
    raise _errors.NotImplemented(
        f"Tenon cannot honour {setting}; leave it out, or use ONNX Runtime with Tenon's provider"
    )


@dataclass(slots=True, eq=False, kw_only=True)
class _Options:
    """Its slots make a misspelt attribute an error."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def __setattr__(self, name: str, value: object) -> None:
        known = self.__dataclass_fields__.get(name)
        kind = known.type if known else None
        if kind is bool:
            value = bool(value)
        elif kind is int:
            value = operator.index(value)  # type: ignore[arg-type]
        elif isinstance(kind, type) and not isinstance(value, kind):
            raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")
        object.__setattr__(self, name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"a configuration entry is two strings, not {key!r} and {value!r}")
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions(_Options):
    """Of its attributes, only `intra_op_num_threads` and those for profiling have an effect."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dimensions: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._get_entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the axes of this name."""
        self._dimensions[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing: the axes stay open, and take this size like any other."""

    def add_initializer(self, name: str, value: object) -> None:
        _refuse(f"add_initializer({name!r})")

    def add_external_initializers(self, names: object, values: object) -> None:
        _refuse("add_external_initializers")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        _refuse("add_external_initializers_from_files_in_memory")

    def register_custom_ops_library(self, path: str) -> None:
        _refuse(f"register_custom_ops_library({path!r})")

    def _check(self) -> None:
        if self.optimized_model_filepath:
            _refuse("optimized_model_filepath")
        for key, off in _REFUSED_ENTRIES.items():
            if self._entries.get(key, off) not in (off, ""):
                _refuse(f"{key}={self._entries[key]}")


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions(_Options):
    """Of its attributes, only `terminate` has an effect."""

    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._get_entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        _refuse("a LoRA adapter")
