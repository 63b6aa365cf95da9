"""A loaded model."""

import functools
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from . import _native, _vendors
from ._arrays import conform, with_batch
from ._discovery import Discovery, Runtime
from ._errors import BackendError, InvalidArgument, StateLost
from ._metadata import ModelMetadata
from ._ports import NodeArg, describe
from ._reports import Layer, ProfileEvent
from ._settings import Options, Path, absolute, for_runtime, from_options, joined, refuse_single


class _Loaded:
    """A network, and what it takes to feed it."""

    def __init__(self, network: _native.Network) -> None:
        self.network = network
        self.inputs = [port[:3] for port in network.inputs()]

    def arrays(self, feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        self._check_names(feed)
        return [
            with_batch(conform(feed[name], name, kind), shape) for name, kind, shape in self.inputs
        ]

    def shapes(self, given: Mapping[str, Sequence[int]]) -> list[list[int]]:
        self._check_names(given)
        shapes = [[operator.index(size) for size in given[name]] for name, *_ in self.inputs]
        for (name, *_), shape in zip(self.inputs, shapes, strict=True):
            if not all(0 <= size <= sys.maxsize for size in shape):
                raise InvalidArgument(f"the input {name!r} cannot have the shape {shape}")
        return shapes

    def _check_names(self, feed: Mapping[str, object]) -> None:
        known = [name for name, *_ in self.inputs]
        missing = [name for name in known if name not in feed]
        if not missing and len(feed) == len(known):
            return
        unknown = [name for name in feed if name not in known]
        faults = [f"lacks {missing}"] * bool(missing) + [f"has {unknown}"] * bool(unknown)
        raise InvalidArgument(f"the model's inputs are {known}; the feed {' and '.join(faults)}")


class Session:
    """A TFLite or ONNX model that is ready to run. Any number of threads may use it at once.

    Args:
        path_or_bytes: The model's file or one from `tenon compile`, or such a file's content.
        backends: Ids, best first, taken as given. By default all by priority, then `CpuRef`.
        strict: Fails rather than fall back, if a backend refuses a layer or cannot be used.
        threads: For one run, the caller's included. By default as many as the process may use.
        backend_paths: Folders that are searched for plugins, before the usual ones.
        options: Backends' options and any other setting, as in `{"CpuAcc.isa": "avx2",
            "pin": ["kind:Softmax=CpuRef"]}`. They override the other arguments.
        isolate: The ids of backends to run in a child process, or `True` for all that can.
        signature: Which signature of a TFLite model is run.
        seed: Makes the sequence of runs of the model's random operators repeatable.
        cache: A folder that keeps what backends compile.
        compiled: What `tenon compile` wrote for this model. Other shapes are compiled as usual.
        tuned: What `tenon tune` wrote for this model.
        copy: Keeps a copy of the files in memory, so that overwriting them is never an error.
        mmap: Maps the files rather than reading them. They must then not be overwritten in place.
        limits: What the model may ask for, as in `{"tensor_bytes": "1G"}`. `None` lifts one.
        kv_cache: Keeps a decoder's keys and values in the session, for up to this many tokens. The
            past and present ports are then gone.
        logits_to_keep: Computes a decoder's logits for only this many of the last tokens.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes | bytearray | memoryview,
        *,
        backends: Iterable[str] | None = None,
        strict: bool = False,
        threads: int | None = None,
        backend_paths: Iterable[Path] = (),
        options: Options | None = None,
        isolate: bool | Iterable[str] = False,
        signature: str | None = None,
        seed: int | None = None,
        cache: Path | None = None,
        compiled: Path | None = None,
        tuned: Path | None = None,
        copy: bool = False,
        mmap: bool = False,
        limits: Mapping[str, int | str | None] | None = None,
        kv_cache: int | None = None,
        logits_to_keep: int | None = None,
    ) -> None:
        self._source: str | bytes
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source = bytes(path_or_bytes)
        else:
            self._source = absolute(path_or_bytes)
        for_network = {
            "backends": None if backends is None else joined("backends", backends),
            "strict": bool(strict),
            "signature": signature,
            "seed": seed,
            "compiled": None if compiled is None else absolute(compiled),
            "tuned": None if tuned is None else absolute(tuned),
            "copy": bool(copy),
            "mmap": bool(mmap),
            "kv-cache": kv_cache,
            "logits-to-keep": logits_to_keep,
            "limit": [
                f"{name}={'none' if most is None else most}"
                for name, most in dict(limits or {}).items()
            ],
        }
        self._settings = for_runtime(backend_paths, isolate, threads, cache)
        self._settings += from_options(for_network) + from_options(options)
        self._has_cache = any(name == "kv-cache" for name, _ in self._settings)
        self._is_state_lost = False
        # By the initializers that are fed. Each such set is a model of its own.
        self._networks: dict[tuple[str, ...], _Loaded] = {}
        self._load()

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them for `None` or an empty list."""
        if self._is_state_lost:
            raise StateLost(
                "the session's state has stayed with the process that forked this one; "
                "call reset_state() and start the sequence again"
            )
        plain = self._networks.get(()) or self._load()
        wanted = None if output_names is None else self._output_places(output_names)
        outputs = plain.network.run_exact(input_feed)
        if outputs is None:
            loaded = self._loaded_for(input_feed)
            outputs = loaded.network.run(loaded.arrays(input_feed))
        return [outputs[place] for place in wanted] if wanted else outputs

    def prepare(self, input_shapes: Mapping[str, Sequence[int]]) -> None:
        """Plans for these shapes now, and keeps the plan, so that no run at them has to."""
        loaded = self._loaded_for(input_shapes)
        loaded.network.prepare(loaded.shapes(input_shapes))

    def prepare_like(self, input_feed: Mapping[str, ArrayLike]) -> None:
        """Like `prepare`, from sample inputs, for a model whose shapes depend on its data."""
        loaded = self._loaded_for(input_feed)
        loaded.network.prepare_like(loaded.arrays(input_feed))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs, in the model's order."""
        return [describe(port) for port in self._loaded().inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The further inputs that a feed may hold, in place of their initializers."""
        self._loaded()
        return [describe(port) for port in self._model.optional_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the model's order."""
        return [describe(port) for port in self._loaded().outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about the model, with any properties that its author added."""
        self._loaded()
        return ModelMetadata(*self._model.metadata())

    def get_placement(self, input_feed: Mapping[str, ArrayLike] | None = None) -> list[Layer]:
        """Where each layer runs. It takes a feed if shapes or branches are open until a run."""
        if input_feed is None:
            layers = self._loaded().placement(None)
        else:
            loaded = self._loaded_for(input_feed)
            layers = loaded.network.placement(loaded.arrays(input_feed))
        return [Layer(*layer[:3], dict(layer[3])) for layer in layers]

    def get_fallbacks(self) -> list[Layer]:
        """The layers that fell back, at the model's own shapes and those of recent runs."""
        self._loaded()
        layers: dict[tuple[str, str], Layer] = {}
        for loaded in list(self._networks.values()):
            for name, kind, backend, refusals in loaded.network.fallbacks():
                layers.setdefault((name, kind), Layer(name, kind, backend, dict(refusals)))
        return list(layers.values())

    def get_discovery(self) -> Discovery:
        """The backends that this session found, and what it passed over."""
        self._loaded()
        return self._runtime.discovery()

    def profile(self, input_feed: Mapping[str, ArrayLike]) -> list[ProfileEvent]:
        """Runs once, and gives where the time went. The state or cache is left as it is."""
        loaded = self._loaded_for(input_feed)
        return [ProfileEvent(*event) for event in loaded.network.profile(loaded.arrays(input_feed))]

    def reset_state(self) -> None:
        """Takes recurrent state back to its first value, and empties a key-value cache."""
        self._loaded().reset()
        self._is_state_lost = False

    @property
    def cache_length(self) -> int:
        """How many tokens the key-value cache holds."""
        return self._loaded().cache_length()

    def truncate_cache(self, length: int) -> None:
        """Keeps only the first `length` tokens of the key-value cache."""
        if not 0 <= operator.index(length) <= sys.maxsize:
            raise InvalidArgument(f"a cache cannot have the length {length}")
        self._loaded().truncate_cache(length)
        self._is_state_lost &= not self._has_cache

    def __repr__(self) -> str:
        source = self._source
        return f"<tenon.Session of {source if isinstance(source, str) else f'{len(source)} bytes'}>"

    def __getstate__(self) -> dict[str, Any]:
        # The copy loads at its first use, since a pool whose worker fails to unpickle hangs.
        return vars(self) | {
            "_runtime": None,
            "_model": None,
            "_networks": {},
            "_is_state_lost": False,
        }

    def _loaded(self) -> _native.Network:
        return (self._networks.get(()) or self._load()).network

    def _load(self) -> _Loaded:
        is_listed, is_strict = _native.backend_policy(self._settings)
        self._runtime = runtime = Runtime(self._settings)
        if not is_listed:
            if is_strict and runtime.broken:
                name, reason = runtime.broken[0]
                advice = "to go on without it, list the backends to use"
                raise BackendError(f"the entry point {name}: {reason}; {advice}")
            _vendors.warn(runtime.broken)
        self._model = model = _native.Model(self._source, self._settings)
        network = runtime.native.load(model, self._settings)
        self._optional = [name for name, *_ in model.optional_inputs()]
        self._outputs = {port[0]: place for place, port in enumerate(network.outputs())}
        _sessions.add(self)
        # Of two threads that load at once, both must go on with the same state.
        return self._networks.setdefault((), _Loaded(network))

    def _loaded_for(self, feed: Mapping[str, object]) -> _Loaded:
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise TypeError(f"the feed must map names to arrays, but is a {type(feed).__name__}")
        plain = self._networks.get(()) or self._load()
        if len(feed) <= len(plain.inputs):
            return plain
        fed = tuple(name for name in self._optional if name in feed)
        if fed not in self._networks:
            if self._has_cache:
                # Another set of inputs is another network, which would have a cache of its own.
                raise InvalidArgument(
                    f"with a key-value cache, name {list(fed)} in the option `feed` to feed them"
                )
            model = functools.reduce(_native.Model.feeding, fed, self._model)
            network = self._runtime.native.load(model, self._settings)
            self._networks.setdefault(fed, _Loaded(network))
        return self._networks[fed]

    def _output_places(self, names: Iterable[str]) -> list[int]:
        if isinstance(names, str):
            refuse_single("output_names", names)
        try:
            return [self._outputs[name] for name in names]
        except KeyError as error:
            known = list(self._outputs)
            raise InvalidArgument(f"the model has no output {error}; it has {known}") from None

    def _after_fork(self) -> None:
        networks = [loaded.network for loaded in self._networks.values()]
        if not all(network.survives_fork() for network in networks):
            for network in networks:
                self._is_state_lost |= network.may_hold_state(self._has_cache)
                network.abandon()
            self._networks = {}


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    _native.after_fork()
    for session in _sessions:
        session._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
