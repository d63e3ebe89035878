"""The C that is written for one program: its header, and the tables of `program.h`."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Sequence

from anyshape.export.interface import Interface, Leaf
from anyshape.runtime.artifact import VERSION, Artifact
from anyshape.runtime.failures import Site
from anyshape.runtime.signature import Static
from anyshape.runtime.stored_weights import StoredWeight

_HEADER = """\
/* {signature}
 *
 * Written by anyshape {version} for {target}. Link with -l{name} -lanyshape. */
#ifndef ANYSHAPE_PROGRAM_{name}_H
#define ANYSHAPE_PROGRAM_{name}_H

#include "anyshape.h"

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {{
    anyshape_memory *memory; /* private */
    int outcome;{outcomes}
{fields}}} {name}_result;

/* Any number of threads may call it at once. `result` and `error` may be NULL.
 * The arrays in `result` last until {name}_release, and may point into the arguments. */
ANYSHAPE_API anyshape_status {name}_call(
{parameters}    {name}_result *result, anyshape_error *error);

/* Frees what a call put in `result`, and clears it. Harmless after a failed call or a release. */
ANYSHAPE_API void {name}_release({name}_result *result);

#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
#include "export/program.h"
#include "{name}.h"

#define EMBED(symbol) \\
    __asm__(".pushsection .rodata\\n.balign 64\\n" #symbol ": .incbin \\"" #symbol ".bin\\"\\n" \\
            ".popsection"); \\
    extern const char symbol[] __attribute__((visibility("hidden")))

EMBED(anyshape_code);
{weights}
static _Atomic(ash_main) anyshape_entry;
static ash_packs anyshape_packs = {{.weight_bytes = {weight_bytes}}};

static const program anyshape_self = {{
    .export_version = ANYSHAPE_EXPORT_VERSION,
    .abi_version = {abi_version},
    .name = {function},
    .target = {target},
    .features = (const char *const[]){{{features}}},
    .code = anyshape_code,
    .code_bytes = {code_bytes},
    .entry = &anyshape_entry,
    .inputs = {inputs},
    .weight_count = {weight_count},
    .packs = &anyshape_packs,
    .size_program = (const ash_word[]){{{size_program}}},
    .size_program_length = {size_program_length},
    .argument_words = {plan.argument_words},
    .result_words = {plan.result_words},
    .outcomes = (const leaves[]){{{outcomes}}},
    .result_bytes = sizeof({name}_result),
    .sites = (const site[]){{{sites}}},
    .site_count = {site_count},
}};

anyshape_status {name}_call({parameters}{name}_result *result, anyshape_error *error) {{
    const void *const values[] = {{{values}}};
    return anyshape_invoke(&anyshape_self, values, result, error);
}}

void {name}_release({name}_result *result) {{ anyshape_dispose(&anyshape_self, result); }}
"""

_PARTIAL_WEIGHT = """\
EMBED(anyshape_values{n});
EMBED(anyshape_positions{n});
static _Alignas(64) char anyshape_weight{n}[{size}];
__attribute__((constructor(101))) static void anyshape_fill{n}(void) {{
    const int64_t *positions = (const int64_t *)anyshape_positions{n};
    for (int64_t i = 0; i < {count}; i++)
        __builtin_memcpy(anyshape_weight{n} + positions[i] * {itemsize},
                         anyshape_values{n} + i * {itemsize}, {itemsize});
}}
"""


def header(name: str, artifact: Artifact, interface: Interface) -> str:
    specs: dict[str, dict[str, None]] = {}
    for leaf in (leaf for outcome in interface.outcomes for leaf in outcome):
        specs.setdefault(f"{leaf.c_type} {leaf.name}", {})[leaf.spec] = None
    outcomes = [
        f"{number}: {_comment(repr(tree.value) if isinstance(tree, Static) else str(tree))}"
        + (f" in {', '.join(leaf.name for leaf in leaves)}" if leaves else "")
        for number, (tree, leaves) in enumerate(
            zip(artifact.signature.outcomes, interface.outcomes, strict=True)
        )
    ]
    listed = "\n     *   ".join([" /* what was returned:", *outcomes]) + " */"
    return _HEADER.format(
        name=name,
        version=VERSION,
        target=_comment(artifact.target.name),
        signature="\n *     ".join(textwrap.wrap(_comment(str(artifact.signature)), 92)),
        outcomes=listed if len(outcomes) > 1 else " /* always 0 */",
        fields="".join(f"    {field}; /* {' or '.join(of)} */\n" for field, of in specs.items()),
        parameters="".join(
            f"    {_declared(leaf, leaf.name)}, /* {_comment(leaf.spec)} */\n"
            for leaf in interface.parameters
        ),
    )


def source(
    name: str, artifact: Artifact, interface: Interface, stored: Sequence[StoredWeight]
) -> str:
    """It embeds the files `anyshape_code.bin`, `anyshape_valuesN.bin` and, for a weight that is
    stored in part, `anyshape_positionsN.bin`. Each weight must be dense, with positive strides."""
    plan, parameters = interface.plan, interface.parameters
    weights = [
        f"{_storage(n, stored[n])}static const anyshape_array anyshape_view{n} = "
        f"{{(void *)anyshape_weight{n}, ANYSHAPE_{leaf.dtype.upper()}, {leaf.rank}, false, "
        f"{{{_items(weight.shape)}}}, {{{_items(weight.strides)}}}}};\n"
        for n, (leaf, weight) in enumerate(zip(interface.weights, artifact.weights, strict=True))
    ]
    values = [f"{'&' * (leaf.rank is None)}given{n}" for n, leaf in enumerate(parameters)]
    return _SOURCE.format(
        name=name,
        plan=plan,
        function=_string(artifact.signature.name),
        abi_version=artifact.abi_version,
        target=_string(artifact.target.name),
        features=_items([*map(_string, artifact.target.features), "NULL"]),
        code_bytes=len(artifact.library),
        weights="".join(weights),
        weight_count=len(weights),
        weight_bytes=sum(weight.nbytes for weight in artifact.weights),
        inputs=_table(parameters + interface.weights),
        size_program=_items(map(int, plan.size_program)),
        size_program_length=len(plan.size_program),
        outcomes=_items((_table(each, f"{name}_result") for each in interface.outcomes), "{0}"),
        sites=_items(map(_site, artifact.sites), "{0}"),
        site_count=len(artifact.sites),
        parameters="".join(f"{_declared(p, f'given{n}')}, " for n, p in enumerate(parameters)),
        values=_items([*values, *(f"&anyshape_view{n}" for n in range(len(weights)))]),
    )


def _storage(n: int, weight: StoredWeight) -> str:
    if weight.positions is None:
        return f"EMBED(anyshape_values{n});\n#define anyshape_weight{n} anyshape_values{n}\n"
    itemsize = weight.values.itemsize
    size = math.prod(weight.shape) * itemsize
    return _PARTIAL_WEIGHT.format(n=n, size=size, count=weight.values.size, itemsize=itemsize)


def _declared(leaf: Leaf, name: str) -> str:
    return f"{leaf.c_type} {name}" if leaf.rank is None else f"const {leaf.c_type} *{name}"


def _table(leaves: Sequence[Leaf], struct: str = "") -> str:
    rows = (
        f"\n{{{_string(leaf.name)}, {_string(leaf.spec)}, ANYSHAPE_{leaf.dtype.upper()}, "
        f"{'SCALAR_RANK' if leaf.rank is None else leaf.rank}, {leaf.word}, "
        f"{f'offsetof({struct}, {leaf.name})' if struct else 0}, {int(leaf.is_read_only)}, "
        f"{_string(leaf.constant) if leaf.constant else 'NULL'}}}"
        for leaf in leaves
    )
    return f"{{(const leaf[]){{{_items(rows, '{0}')}}}, {len(leaves)}}}"


def _site(site: Site) -> str:
    error = re.split(r"[:.]", site.error.partition("|")[0])[-1]
    return f"\n{{{_string(error)}, {_string(site.message)}, {_string(site.place)}}}"


def _items(items: Iterable[object], filler: str = "0") -> str:
    """C has no empty initialisers."""
    return ", ".join(map(str, items)) or filler


def _string(text: str | bytes) -> str:
    safe = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in (text.encode(errors="replace") if isinstance(text, str) else text)
    )
    return f'"{"".join(safe)}"'


def _comment(text: str) -> str:
    printable = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)
