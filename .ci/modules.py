"""Fails if the top-level modules of a crate use each other in a circle.

Usage: modules.py SOURCE_FOLDER
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Test rigs drive the whole crate, so they may use any module. No other file may use them.
RIG = "fuzz"


def code_of(file: Path) -> str:
    """The text without comments, which may link to anything, and without unit tests."""
    return re.sub(r"//.*", "", file.read_text()).partition("#[cfg(test)]\nmod tests {")[0]


def heads(text: str) -> Iterator[str]:
    """The first name of each path in `a::b` or `{a::b, c::{d, e}}`, which `text` begins with."""
    if not text.startswith("{"):
        yield re.split(r"\W", text, maxsplit=1)[0]
        return
    depth, is_head = 0, False
    for token in re.finditer(r"[{},]|\w+", text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return
        if is_head and token[0] not in "{},":
            yield token[0]
        is_head = depth == 1 and token[0] in "{,"


def uses(source: Path) -> dict[str, dict[str, Path]]:
    """For each module, the others that it uses, each with a file that does so."""
    root = code_of(source / "lib.rs")
    owners = {name: name for name in re.findall(r"^mod (\w+);", root, re.M)}
    for module, names in re.findall(r"^pub use (\w+)::([^;]+);", root, re.M):
        if module in owners:
            owners |= dict.fromkeys(re.findall(r"(\w+)\s*(?:[,}]|$)", names), module)
    graph: dict[str, dict[str, Path]] = {}
    for file in sorted(source.rglob("*.rs")):
        parts = file.relative_to(source).with_suffix("").parts
        if parts == ("lib",) or RIG in parts:
            continue
        code = code_of(file)
        if re.search(rf"^(?!pub use).*\b{RIG}::", code, re.M):
            sys.exit(f"{file} uses a test rig")
        levels_to_root = len(parts) - (parts[-1] == "mod")
        for path in re.finditer(rf"\bcrate::|(?:super::){{{levels_to_root}}}", code):
            for name in heads(code[path.end() :]):
                if owners.get(name, parts[0]) != parts[0]:
                    graph.setdefault(parts[0], {}).setdefault(owners[name], file)
    return graph


def main(source: Path) -> None:
    graph = uses(source)
    if not graph:
        sys.exit(f"no module in {source} uses another, so there was nothing to check")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        steps = zip(circle[1:], circle, strict=False)
        lines = [f"  {user} uses {used}, in {graph[user][used]}" for user, used in steps]
        sys.exit("\n".join(["these modules use each other in a circle:", *lines]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
