"""Our declarations of the driver and of cuBLASLt are those of the toolkit's headers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

PRELUDE = """
#define TEXT(x) #x
#define NAME(x) TEXT(x)
#define SAME(name, symbol, parameters) _Static_assert( \\
    __builtin_types_compatible_p(__typeof__(&symbol), cu_result(*) parameters), #symbol);
#define SAME_FIELD(ours, theirs, field) _Static_assert(sizeof(ours) == sizeof(theirs) && \\
    offsetof(ours, field) == offsetof(theirs, field) && \\
    sizeof(((ours *)0)->field) == sizeof(((theirs *)0)->field), #field);
"""


def compare(header, ours, calls, structs, types, name_of):
    """`structs` and `types` give the toolkit's name for each of ours."""
    homes = [
        os.environ.get("CUDA_HOME", "/usr/local/cuda"),
        Path(shutil.which("nvcc") or "/") / "../..",
    ]
    headers = [Path(os.path.normpath(home), "include", header) for home in homes]
    found = next(filter(Path.exists, headers), None) or pytest.skip(f"needs the toolkit's {header}")
    text, source = ours.read_text(), f'#include "{found}"\n#include "{ours}"\n{PRELUDE}'
    for struct, theirs in structs.items():
        body = re.search(rf"struct {{([^}}]*)}} {struct};", text)[1]
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)
        source += "".join(f"SAME_FIELD({struct}, {theirs}, {field})\n" for field in fields)
    source += "".join(f"#define {name} {theirs}\n" for name, theirs in (structs | types).items())
    source += calls + "\n"
    for prefix, name in re.findall(r"(DRIVER_|LT_)(\w+)(?: =| \(\()", text):
        source += f'_Static_assert((long){prefix}{name} == (long){name_of(name)}, "{name}");\n'
    # The header renames a function whose plain symbol is an older version of it.
    for symbol in re.findall(r"X\(\w+, (cu\w+)", text):
        source += f"#ifdef {symbol}\n_Static_assert(!__builtin_strcmp(NAME({symbol}), "
        source += f'"{symbol}"), "{symbol}");\n#endif\n'
    command = ["cc", "-fsyntax-only", f"-I{found.parent}", "-xc", "-"]
    checked = subprocess.run(command, input=source, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_the_driver(core_folder):
    calls = """DRIVER_CALLS(SAME) DRIVER_GRAPH_CALLS(SAME)
        #if CUDA_VERSION >= NEWER_DRIVER
        DRIVER_NEWER_CALLS(SAME)
        #endif"""

    def name_of(name):
        return ("CUDA_" if name.startswith(("SUCCESS", "ERROR")) else "CU_") + name

    structs = {"cu_kernel_node": "CUDA_KERNEL_NODE_PARAMS_v2"}
    compare("cuda.h", core_folder.parent / "device/driver.h", calls, structs, {}, name_of)


def test_cublaslt(core_folder):
    def name_of(name):
        is_common = name.startswith(("STATUS", "COMPUTE", "OP"))
        return (
            "CUDA_" if name.startswith("R_") else "CUBLAS_" if is_common else "CUBLASLT_"
        ) + name

    structs = {
        "lt_algorithm": "cublasLtMatmulAlgo_t",
        "lt_choice": "cublasLtMatmulHeuristicResult_t",
    }
    types = {
        "lt_operation": "cublasLtMatmulDesc_t",
        "lt_layout": "cublasLtMatrixLayout_t",
        "lt_preference": "cublasLtMatmulPreference_t",
    }
    ours = core_folder.parent / "device/cublaslt.h"
    compare("cublasLt.h", ours, "LT_CALLS(SAME)", structs, types, name_of)
