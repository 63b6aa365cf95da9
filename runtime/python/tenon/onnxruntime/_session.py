"""ONNX Runtime's session, over Tenon's."""

import copy
import dataclasses
import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _ports
from .._errors import Error, ModelError
from .._metadata import ModelMetadata
from .._session import Session
from .._settings import Options, Path
from . import _process
from ._binding import IOBinding
from ._errors import Fail, InvalidArgument, ModelRefused, NoSuchFile
from ._options import RunOptions, SessionOptions
from ._process import CPU_PROVIDER, TENON_PROVIDER
from ._profile import Profile
from ._value import OrtValue

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]

Providers: TypeAlias = Sequence[str | tuple[str, Options]]
Feed: TypeAlias = Mapping[str, ArrayLike | None]

# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1


class NodeArg:
    """An input or output."""

    def __init__(self, port: _ports.NodeArg, fixed: Mapping[str, int]) -> None:
        self.name, self.type = port.name, port.type
        self._shape = [fixed.get(it, it) if isinstance(it, str) else it for it in port.shape]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list, since programs write their own sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


class InferenceSession:
    """A model on Tenon's backends, whichever providers are named.

    The options of `TenonExecutionProvider` are Tenon's settings. Further keywords are ignored, as
    ONNX Runtime ignores those that it does not know.
    """

    # Libraries read these private attributes of ONNX Runtime's sessions, so they keep their names.
    _model_path: str | None
    _model_bytes: bytes | None
    _sess_options: SessionOptions
    _providers: list[str]
    _provider_options: dict[str, Options]
    _inputs_meta: list[NodeArg]
    _outputs_meta: list[NodeArg]

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Options] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions, not {sess_options!r}")
        self._source = path_or_bytes
        if isinstance(path_or_bytes, bytes):
            self._model_path, self._model_bytes = None, path_or_bytes
        else:
            self._model_path, self._model_bytes = os.fspath(path_or_bytes), None
        self._sess_options = copy.deepcopy(sess_options or SessionOptions())
        self._sess_options._check()
        prefix = self._sess_options.profile_file_prefix
        self._profile = Profile(prefix) if self._sess_options.enable_profiling else None
        self._load(_choose(providers, provider_options))

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them. An input that is `None` counts as left out."""
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(array) for array in self._run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feed,
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls back with the outputs, `user_data` and any error."""

        def work(feed: Feed) -> None:
            try:
                outputs, message = self._run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the binding belongs to another session")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        found = self._tenon.get_modelmeta()
        return dataclasses.replace(found, version=_NO_VERSION) if found.version is None else found

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, Options]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        """Loads the model again, if that changes Tenon's settings."""
        chosen = _choose(providers, provider_options)
        if chosen != self._provider_options:
            self._load(chosen)

    def enable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back to."""

    def end_profiling(self) -> str:
        """Writes the profile and gives its path, which is empty unless the session is profiling."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def _load(self, providers: dict[str, Options]) -> None:
        threads, fixed = self._sess_options.intra_op_num_threads, self._sess_options._dimensions
        settings = {**providers.get(TENON_PROVIDER, {}), **_process.settings}
        try:
            session = Session(
                self._source,
                threads=threads if threads > 0 else None,
                seed=_process.default_seed,
                options=settings,
            )
        except InvalidArgument:
            raise
        except FileNotFoundError as error:
            raise NoSuchFile(str(error)) from None
        except ModelError as error:
            raise ModelRefused(str(error)) from None
        except (Error, OSError) as error:
            raise Fail(str(error)) from error
        self._tenon, self._providers, self._provider_options = session, list(providers), providers
        inputs, initializers = session.get_inputs(), session.get_overridable_initializers()
        self._inputs_meta = [NodeArg(port, fixed) for port in inputs]
        self._outputs_meta = [NodeArg(port, fixed) for port in session.get_outputs()]
        self._overridable_initializers = [NodeArg(port, fixed) for port in initializers]
        # Tenon itself checks the sizes that the file fixes. Axes count from the end.
        self._fixed_axes = [
            (port.name, axis, fixed[name])
            for port in inputs
            for axis, name in enumerate(port.shape, -len(port.shape))
            if isinstance(name, str) and name in fixed
        ]

    # Apart from `run`, which subclasses override with other arguments.
    def _run(
        self, output_names: Iterable[str] | None, input_feed: Feed, run_options: RunOptions | None
    ) -> list[NDArray[Any]]:
        feed = {name: value for name, value in input_feed.items() if value is not None}
        for name, axis, size in self._fixed_axes:
            if name in feed and (shape := np.shape(feed[name]))[axis:][:1] != (size,):
                message = f"the input {name!r} is {list(shape)}, but an override asks for {size}"
                raise InvalidArgument(message)
        _check_terminate(run_options)
        try:
            with self._profile.record_run() if self._profile else nullcontext():
                outputs = self._tenon.run(output_names or None, feed)
        except InvalidArgument:
            raise
        except (Error, OSError) as error:
            raise Fail(str(error)) from error
        _check_terminate(run_options)
        return outputs


def _check_terminate(run_options: RunOptions | None) -> None:
    if run_options is not None and run_options.terminate:
        raise Fail("the run's terminate flag is set")


def _choose(providers: Providers | None, options: Sequence[Options] | None) -> dict[str, Options]:
    """The providers that a session reports, with their options. Warns of any others."""
    chosen: dict[str, Options] = {}
    listed = [providers] if isinstance(providers, str) else providers or []
    each_options = itertools.chain(options or [], itertools.repeat({}))
    for provider, own in zip(listed, each_options, strict=False):
        name, own = (provider, own) if isinstance(provider, str) else provider
        if name == TENON_PROVIDER:
            chosen.setdefault(name, dict(own))
        elif name != CPU_PROVIDER:
            warnings.warn(f"{name} is not available; Tenon's backends run instead", stacklevel=3)
    return chosen | {CPU_PROVIDER: {}}
