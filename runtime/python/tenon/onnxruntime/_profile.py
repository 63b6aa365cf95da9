"""The trace that `enable_profiling` asks for. `tenon.Session.profile` is what times each layer."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path


class Profile:
    """An event for each run, in Chrome's trace format and by ONNX Runtime's names."""

    def __init__(self, prefix: str) -> None:
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._origin = time.perf_counter_ns()
        self._events: list[dict[str, object]] = []

    @contextmanager
    def record_run(self) -> Iterator[None]:
        start = self._microseconds()
        yield
        event = {"cat": "Session", "name": "model_run", "ph": "X", "args": {}}
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({**event, **where, "ts": start, "dur": self._microseconds() - start})

    def write(self) -> str:
        """Gives the file's path."""
        Path(self._path).write_text(json.dumps(self._events))
        return self._path

    def _microseconds(self) -> int:
        return (time.perf_counter_ns() - self._origin) // 1000
