"""Follows a Markdown page as a reader would, from the current folder.

A block marked `sh` is run and must succeed, and one marked `sh fails` must end with status 1. One
marked `rust file=PATH` is saved, and a `diff` is applied. Each line of a `text` block must be in
what the last commands printed, where `…` stands for any text.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def shell(commands: str, status: int) -> str:
    """Runs the commands, stays in the folder in which they end, and gives what they printed."""
    with tempfile.NamedTemporaryFile("r") as note:
        script = f"trap 'pwd >{note.name}' EXIT\n{commands}"
        done = subprocess.run(
            ["bash", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        os.chdir(note.read().strip())
    print(done.stdout, end="", flush=True)
    if done.returncode != status:
        sys.exit(f"error: status {done.returncode} instead of {status} from:\n{commands}")
    return done.stdout


def expect(lines: str, printed: str) -> None:
    """Columns may be wider or narrower."""
    found = [" ".join(line.split()) for line in printed.splitlines()]
    for line in lines.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        if pattern and not any(re.fullmatch(pattern, other) for other in found):
            sys.exit(f"error: the page shows a line that was not printed:\n{line}")


def follow(page: str) -> None:
    printed = None
    for kind, content in re.findall(r"^```([^\n]*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if kind in ("sh", "sh fails"):
            printed = shell(content, 0 if kind == "sh" else 1)
        elif kind.startswith("rust file="):
            Path(kind.removeprefix("rust file=")).write_text(content, encoding="utf-8")
        elif kind == "diff":
            subprocess.run(["patch", "-p1", "--fuzz=0"], input=content, text=True, check=True)
        elif kind == "text":
            expect(content, printed or "")
        else:
            sys.exit(f"error: a block marked `{kind}` would go unchecked")
    if printed is None:
        sys.exit("error: the page has no commands")


if __name__ == "__main__":
    follow(Path(sys.argv[1]).read_text(encoding="utf-8"))
