"""Reads text however an editor or a shell saved it."""

import logging

from bs4 import UnicodeDammit

# Plain ASCII can look like these, as in the post-ops "sum+relu" or a log with escapes, and nobody saves a file in them.
_LOOKALIKES = ("utf-7", "hz-gb-2312", "iso-2022-jp", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso-2022-kr")

# It warns of replaced characters even for an empty text. A log may hold any bytes, and a bad line gets its own error.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes) -> str:
    """A byte order mark decides. Without one, the library asks chardet, which also knows UTF-16 and UTF-32."""
    return str(UnicodeDammit(data, exclude_encodings=_LOOKALIKES).unicode_markup)
