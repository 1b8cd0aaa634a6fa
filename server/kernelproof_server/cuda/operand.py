"""The host side of operand.cuh."""

from kernelproof._dtypes import FLOAT8_E8M0, FLOAT8S, FLOATS, NIBBLE_INTEGERS, PROMOTED, DType

from .program import NULL, Buffer

_TYPES = (*FLOATS, *PROMOTED, *NIBBLE_INTEGERS, *FLOAT8S, FLOAT8_E8M0)  # in the order of Operand::Type

NO_OPERAND = (NULL, 0)


def operand_fields(buffer: Buffer, dtype: DType) -> tuple[Buffer, int]:
    return buffer, 1 + _TYPES.index(dtype)
