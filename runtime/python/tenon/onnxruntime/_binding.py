"""Inputs and outputs that are given ahead of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .._errors import Error
from ._options import RunOptions
from ._value import ElementType, OrtValue, view_memory

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """Each run reads the bound inputs in place, and copies its outputs to any bound buffers.

    So an output may share its buffer with an input. As in ONNX Runtime, errors are `RuntimeError`s.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, NDArray[Any]] = {}
        # `None` where each run gives a new array.
        self._buffers: dict[str, NDArray[Any] | None] = {}
        self._outputs: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        ports = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        if all(port.name != name for port in ports):
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_cpu_input(name, view_memory(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._outputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._buffers[name] = None
            self._outputs.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer of the output {name!r} needs an element_type and a shape")
        else:
            buffer = view_memory(device_type, element_type, shape, buffer_ptr)
            self._buffers[name] = self._outputs[name] = buffer

    def get_outputs(self) -> list[OrtValue]:
        """The bound outputs, in the order in which they were first bound."""
        if missing := [name for name in self._buffers if name not in self._outputs]:
            raise RuntimeError(f"the outputs {missing} have no value until a run")
        return [OrtValue(self._outputs[name]) for name in self._buffers]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: the CPU's memory needs no synchronization."""

    def synchronize_outputs(self) -> None:
        """Does nothing: the CPU's memory needs no synchronization."""

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._buffers:
            raise RuntimeError("bind at least one output before a run")
        try:
            arrays = self._session._run(list(self._buffers), self._inputs, run_options)
        except Error as error:
            raise RuntimeError(str(error)) from error
        outputs = dict(zip(self._buffers, arrays, strict=True))
        buffers = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
        # Check them all first, since a buffer may also be an input of the next try.
        for name, buffer in buffers.items():
            if (buffer.dtype, buffer.shape) != (outputs[name].dtype, outputs[name].shape):
                found, bound = (f"{it.dtype}{list(it.shape)}" for it in (outputs[name], buffer))
                raise RuntimeError(f"the output {name!r} is {found}, but its buffer is {bound}")
        for name, buffer in buffers.items():
            buffer[...] = outputs[name]
        self._outputs = outputs | buffers
