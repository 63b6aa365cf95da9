"""Runs a command under Oclgrind, and counts its kernel launches and the bytes that they load.

Usage: count.py COMMAND [ARGUMENT...]
"""

import os
import re
import subprocess
import sys

# Makes Debian's Oclgrind the only driver.
OCLGRIND = {
    "OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
    "OCLGRIND_INST_COUNTS": "1",
}

# By their codes in a mangled name.
ELEMENT_SIZES = {"c": 1, "h": 1, "s": 2, "t": 2, "Dh": 2, "i": 4, "j": 4, "f": 4, "l": 8, "m": 8}

LOAD = re.compile(r"- load (?:global|constant) \((\d+) bytes\)")
# Oclgrind counts `vload8` and its like as calls. AS1 is global memory, and AS2 is constant memory.
VECTOR_LOAD = re.compile(r"(\d+) - call _Z\d+vload(?:_half)?(\d*)mPU3AS[12]K(\w+)\(")


def bytes_loaded(report: str) -> int:
    vectors = (
        int(calls) * int(lanes or 1) * ELEMENT_SIZES[element]
        for calls, lanes, element in VECTOR_LOAD.findall(report)
    )
    return sum(map(int, LOAD.findall(report))) + sum(vectors)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    report = subprocess.check_output(sys.argv[1:], env=os.environ | OCLGRIND, text=True)
    launches = report.count("Instructions executed for kernel")
    print(f"{launches} launches, {bytes_loaded(report):,} bytes loaded")


if __name__ == "__main__":
    main()
