"""Prints each program's entry point, read from its PTX. A script, since the interpreter is off."""

import json
import re
import sys

from edge_tta.kernels.triton_backend import variants
from edge_tta.kernels.triton_compile import compile_program, use_old_assembler


def entry_point(key, target):
    compiled, (name, block) = compile_program(key, target), key.split("/")
    ptx = compiled.asm["ptx"]
    parameters = re.search(rf"\.entry {name}\((.*?)\)", ptx, re.DOTALL)[1]
    return name, {
        "target": re.search(r"\.target (sm_\d+)", ptx)[1],
        "types": re.findall(r"\.param \.(\w+)", parameters),
        "threads": int(re.search(r"\.reqntid (\d+)", ptx)[1]),
        "shared": compiled.metadata.shared,
        "block": int(block),
    }


use_old_assembler()
print(json.dumps({t: dict(entry_point(key, t) for key in variants(10)) for t in sys.argv[1:]}))
