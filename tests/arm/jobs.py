"""Runs a model on an engine under qemu, and keeps what was recorded.

A job is a folder. It starts with `model.tflite` and the raw inputs `input0`, `input1`, …
The engine runs the model and writes `output0`, …, then runs it again for the tracer, which adds
the files that tracer.c describes. An engine that cannot run the model leaves `refusal` instead.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / "target/arm"
BUILT = HERE.parents[1] / "target/cross/aarch64-unknown-linux-gnu/release"
SYSROOT = TOOLS / "sysroot"
PYTHON = SYSROOT / "usr/bin/python3"


@dataclass(frozen=True)
class Core:
    title: str
    qemu: str
    llvm: str
    #: The L1 and L2 data caches that such a core often has, in KiB.
    caches: tuple[int, int]


CORES = {
    # The two are one design, but LLVM's `cortex-a76` has the timings of a much older core.
    "n1": Core("Neoverse N1", qemu="cortex-a76", llvm="neoverse-n1", caches=(64, 512)),
    "n2": Core("Neoverse N2", qemu="neoverse-n2", llvm="neoverse-n2", caches=(64, 512)),
    "a55": Core("Cortex-A55", qemu="cortex-a55", llvm="cortex-a55", caches=(32, 128)),
}


@dataclass(frozen=True)
class Engine:
    name: str
    command: list[str]
    #: Changes whenever the engine's results might.
    identity: str
    #: Whether the command takes many jobs as its arguments, rather than the one that it starts in.
    takes_many: bool = False


def digest(*parts: Path | str) -> str:
    """Of files' contents and of words."""
    contents = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(it).digest() for it in contents)).hexdigest()[:12]


def tenon(plugin: Path, options: list[str]) -> Engine:
    runner = BUILT / "tenon-arm-runner"
    identity = digest(runner, plugin, *options)
    # A profile needs the library's symbols, which the next build would overwrite.
    kept = TOOLS / "plugins" / identity / plugin.name
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(plugin, kept)
    return Engine("Tenon", [str(runner), str(kept), *options], identity)


def peer(name: str) -> Engine:
    script = HERE / "peer.py"
    identity = digest(name, script, HERE / "requirements.txt")
    return Engine(name, [str(PYTHON), str(script), name], identity, takes_many=True)


def root_for(core: Core) -> Path:
    """What qemu lays over the file system: the libraries, and the core's caches for the host's."""
    root = TOOLS / "roots" / core.qemu
    if (root / "usr").exists():
        return root
    for number in range(os.cpu_count() or 1):
        for index, size in enumerate(core.caches):
            cache = root / f"sys/devices/system/cpu/cpu{number}/cache/index{index}"
            cache.mkdir(parents=True, exist_ok=True)
            files = {"level": index + 1, "type": "Data", "size": f"{size}K", "shared_cpu_map": 1}
            for name, text in files.items():
                (cache / name).write_text(f"{text}\n")
    for name in ["lib", "usr"]:
        (root / name).symlink_to(SYSROOT / name)
    return root


def emulate(core: Core, command: list[str], folder: Path) -> str:
    """Gives the reason for which the program ended."""
    libraries = SYSROOT / "usr/lib/aarch64-linux-gnu"
    qemu: list[object] = [TOOLS / "qemu/bin/qemu-execve-aarch64", "-cpu", core.qemu]
    qemu += ["-L", root_for(core), "-plugin", TOOLS / "tracer.so"]
    qemu += ["-E", f"LD_LIBRARY_PATH={libraries}/blas:{libraries}/lapack"]
    words = [*map(str, qemu), *command]
    # A fixed environment keeps the host's settings and Python packages out.
    environment = {"PYTHONPYCACHEPREFIX": str(TOOLS / "bytecode"), "PYTHONHASHSEED": "0"}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"


def is_done(job: Path) -> bool:
    return (job / "maps").exists() or (job / "refusal").exists()


def finish(engine: Engine, core: Core, jobs: list[Path]) -> None:
    """A crash counts against the job that was running, and the others go on in a new process."""
    while waiting := [job for job in jobs if not is_done(job)]:
        arguments = [str(job) for job in waiting] if engine.takes_many else []
        reason = emulate(core, [*engine.command, *arguments], waiting[0])
        started = [job for job in waiting if (job / "started").exists()]
        if engine.takes_many and not started:
            sys.exit(f"{engine.name} does not start: {reason}")
        last = (started or waiting[:1])[-1]
        if not is_done(last):
            (last / "refusal").write_text(reason)


def run(engine: Engine, core: Core, prepared: list[Path]) -> list[Path]:
    """The finished job for each folder of a model and its inputs. None is ever run twice."""
    home = TOOLS / "jobs" / f"{engine.name.replace(' ', '')}-{engine.identity}" / core.qemu
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as work:
        new = {it.name: it for it in prepared if not (home / it.name).exists()}
        for name, folder in new.items():
            shutil.copytree(folder, Path(work, name), symlinks=True)
        finish(engine, core, [Path(work, name) for name in new])
        for name in new:
            # Another estimate may have run it meanwhile.
            if not (home / name).exists():
                Path(work, name).rename(home / name)
    return [home / folder.name for folder in prepared]
