"""The lengths that a row takes in a kernel which works in whole blocks, each a power of two."""

_LARGEST_BLOCK = 1 << 16
_USUAL_BLOCK = 1 << 12  # A kernel with a fixed block may pad even a short row to this.


def padded_lengths(length: int) -> list[int]:
    """Returns the lengths that the row may be padded to. The next power of two comes first, as Triton needs it."""
    padded = [
        1 << (length - 1).bit_length(),
        *(-(-length // block) * block for block in block_sizes(max(length, _USUAL_BLOCK))),
    ]
    return [each for each in dict.fromkeys(padded) if each > length > 0]


def whole_blocks(length: int) -> list[int]:
    """Returns the lengths that are left if the row's last block, or its last value, is never read."""
    kept = [length - 1, *((length - 1) // block * block for block in block_sizes(length))]
    return [each for each in dict.fromkeys(kept) if each > 0]


def block_sizes(length: int) -> list[int]:
    return [1 << power for power in range(1, min(length, _LARGEST_BLOCK).bit_length())]
