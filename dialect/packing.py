"""The layout of the packed right factor of a matmul. It is the same for every CPU.

A matrix of `k` rows is cut into panels of 16 columns, and stored as `i32[panels, words, 16]`. One
word holds as many consecutive elements of a column as fit, the first in its lowest bits. So a cache
line serves 16 columns, and four bytes lie together as the dot-product instructions want them.

Integers that multiply floats come with `f32[panels, blocks, 16]` scales, and perhaps zero points of
that shape. Each serves an equal share of a column, and an element stands for `(q - zero) * scale`.

The element "depthwise" fills a word, and its column meets only one channel of the left factor, the
one of its own number. That factor has a last axis of channels, which is not summed over. The
element is an `f32`, or for a left factor of bytes an `i32` that would fit in 16 bits.
"""

PANEL = 16  # columns
WORD_BYTES = 4
# Elements. Integers are signed, and an `i7` is a byte from -64 to 64.
PER_WORD = {"f32": 1, "bf16": 2, "f16": 2, "i8": 4, "i7": 4, "i4": 8, "depthwise": 1}


def is_integer(element: str) -> bool:
    return element.startswith("i")
