"""Reads text however an editor or a shell saved it."""

import logging

from bs4 import UnicodeDammit

# For an empty text it warns of replaced characters, though with Latin-1 it never replaces any.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes) -> str:
    """A byte order mark decides. Otherwise it is UTF-8, or failing that Latin-1, in which any bytes can be read."""
    return str(UnicodeDammit(data, user_encodings=["utf-8", "latin-1"]).unicode_markup)
