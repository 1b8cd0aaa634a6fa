"""Tensors in files: .npy, .npz and .safetensors, and raw dumps. Pickles are never loaded.

A file is named as PATH, followed by any of :NAME (a member of an archive), :DTYPE and :SHAPE.
"""

import re
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors
import safetensors.numpy

from kernelproof import InvalidArgument
from kernelproof._arguments import Shape, as_shape
from kernelproof._dtypes import (
    BFLOAT16,
    FLOAT4,
    NIBBLE_INTEGERS,
    QUANTIZED_ONLY,
    TENSOR_DTYPES,
    Array,
    DType,
    as_dtype,
)
from kernelproof._ops import Op
from kernelproof._signature import input_names
from kernelproof._tensors import TensorSpec, as_array, unpacked

from .writing import replacing

_SAFETENSORS_DTYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_DTYPES = {dtype.name: dtype for dtype in TENSOR_DTYPES}
# These names are for bytes that hold two values each, along the last axis.
_PAIRS = {f"{dtype.name}_x2": dtype for dtype in (*NIBBLE_INTEGERS, FLOAT4)}
_ABSENT = "none"
_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")
_DAMAGED = (ValueError, EOFError, RuntimeError, SyntaxError, TypeError, OverflowError, MemoryError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, safetensors.SafetensorError)


def read_inputs(op: Op, sources: Sequence[str]) -> tuple[Array | None, ...]:
    """An input whose values do not matter may be given as a bare shape."""
    return tuple(
        np.broadcast_to(np.float32(0), parse_shape(name, source))
        if name in op._unread_inputs and re.fullmatch("[0-9]+(x[0-9]+)*", source)
        else read_tensor(name, source)
        for name, source in zip(input_names(op, len(sources)), sources, strict=True)
    )


def read_actual(sources: Sequence[str], output_names: Sequence[str]) -> tuple[Array | None, ...]:
    """A file for each output, or one archive that holds them by name."""
    if len(sources) > 1 or sources[0].lower() == _ABSENT:
        return tuple(read_tensor("--actual", source) for source in sources)
    tensors = read_tensors("--actual", sources[0])
    names = list(dict.fromkeys([*output_names, "indices"]))  # Indices that are not due belong in the report.
    if tensors.keys() <= set(names) and (positions := [names.index(name) for name in tensors]):
        return tuple(map(tensors.get, names[: 1 + max(positions)]))
    if tensors.keys() == {"arr_0", "arr_1"}:  # numpy.savez(file, values, indices)
        return tensors["arr_0"], tensors["arr_1"]
    return (_only("--actual", sources[0], tensors),)


def read_tensor(argument: str, source: str) -> Array | None:
    return None if source.lower() == _ABSENT else _only(argument, source, read_tensors(argument, source))


def read_tensors(argument: str, source: str) -> dict[str, Array]:
    """Every tensor that `source` names, by its name in the archive."""
    path, qualifiers = _split(source)
    if packed := next((word for word in qualifiers if word in _PAIRS), None):
        return _read_pairs(argument, path, qualifiers, packed)
    try:
        if path.suffix.lower() in (".npy", ".npz", ".safetensors"):
            return _read_described(path, qualifiers)
        if len(qualifiers) != 2:
            path.stat()
            raise InvalidArgument(
                "expected a .npy, .npz or .safetensors file, or a raw dump named like x.bin:float16:1x56x56x64 "
                "(pickles, such as .pt files, are never loaded)"
            )
        spec = TensorSpec(parse_shape("shape", qualifiers[1]), as_dtype("dtype", qualifiers[0], TENSOR_DTYPES))
        return {"": read_raw(path, spec)}
    except OSError as error:
        raise InvalidArgument(f"{argument}: cannot read {path}: {error.strerror or error}") from None
    except InvalidArgument as error:
        raise InvalidArgument(f"{argument}: {path}: {error}") from None
    except (*_DAMAGED, *_DAMAGED_ARCHIVE) as error:
        if "'<f1'" in str(error):
            raise InvalidArgument(
                f"{argument}: NumPy cannot load the float8_e5m2 in {path}; save it as uint8"
            ) from None
        if "allow_pickle" in str(error):
            raise InvalidArgument(f"{argument}: {path} holds pickled objects; expected a tensor of numbers") from None
        raise InvalidArgument(
            f"{argument}: expected a whole {path.suffix} file, but {path} is cut short or damaged ({error})"
        ) from None


def read_raw(path: Path, spec: TensorSpec) -> Array:
    if (size := path.stat().st_size) != spec.nbytes:
        raise InvalidArgument(f"expected {spec.nbytes:,} bytes for {spec}, got {size:,}")
    bits = np.fromfile(path, f"<u{min(spec.dtype.itemsize, 8)}")
    return bits.astype(bits.dtype.newbyteorder("="), copy=False).view(spec.dtype).reshape(spec.shape)


def raw_bytes(array: Array) -> memoryview:
    bits = np.ascontiguousarray(array).reshape(-1).view(f"u{array.dtype.itemsize}")
    return bits.astype(bits.dtype.newbyteorder("<"), copy=False).data


def check_container(argument: str, path: Path, names: Sequence[str]) -> None:
    if len(names) > 1 and path.suffix.lower() not in (".npz", ".safetensors"):
        raise InvalidArgument(f"{argument}: expected a .npz or .safetensors file for {' and '.join(names)}, got {path}")


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    """The suffix picks the format; any that is not known means a raw dump."""
    suffix, first = path.suffix.lower(), next(iter(tensors.values()))
    with replacing(path) as file:
        if suffix == ".safetensors":
            file.write(safetensors.numpy.save({name: array.copy() for name, array in tensors.items()}))
        elif suffix == ".npz":
            np.savez(file, **{name: _loadable(array) for name, array in tensors.items()})  # type: ignore[arg-type]
        elif suffix == ".npy":
            # Given a real file, NumPy writes through C's buffer, and misses an error when that is flushed.
            np.save(SimpleNamespace(write=file.write), _loadable(first))
        else:
            file.write(raw_bytes(first))


def _loadable(array: Array) -> Array:
    """NumPy would describe float8_e5m2 in a way that it cannot read, so it goes as opaque bytes, like the others."""
    return array.view("V1") if array.dtype in QUANTIZED_ONLY else array


def paths_of(sources: Sequence[str]) -> list[Path]:
    return [_split(source)[0] for source in sources if source.lower() != _ABSENT]


def parse_shape(argument: str, text: str) -> Shape:
    if not re.fullmatch(r"([0-9]{1,19}([x,][0-9]{1,19})*)?", text):
        raise InvalidArgument(f"{argument}: expected sizes like 1x56x56x64, got {text!r}")
    return as_shape(argument, [int(size) for size in re.findall("[0-9]+", text)])


def _only(argument: str, source: str, tensors: dict[str, Array]) -> Array:
    if len(tensors) != 1:
        held = ", ".join(list(tensors)[:20]) or "nothing"
        raise InvalidArgument(f"{argument}: {source} holds {held}; expected one tensor, picked as FILE:NAME")
    return next(iter(tensors.values()))


def _split(source: str) -> tuple[Path, list[str]]:
    """A path may hold colons too, so the longest that exists wins."""
    parts = source.split(":")
    end = next((end for end in range(len(parts), 0, -1) if Path(":".join(parts[:end])).exists()), 1)
    return Path(":".join(parts[:end])), parts[end:]


def _read_pairs(argument: str, path: Path, qualifiers: list[str], packed: str) -> dict[str, Array]:
    """A raw dump's shape counts bytes, as that of a PyTorch tensor of pairs does."""
    as_bytes = ":".join("uint8" if word == packed else word for word in qualifiers)
    pairs = read_tensors(argument, f"{path}:{as_bytes}")
    return {name: unpacked(np.ascontiguousarray(array), _PAIRS[packed]) for name, array in pairs.items()}


def _holds_bits_of(array: Array, dtype: DType) -> bool:
    """NumPy saves ml_dtypes' types as opaque bytes, and people who lack those keep their bits in integers."""
    in_integers = array.dtype.kind in "iu" and dtype in (BFLOAT16, *QUANTIZED_ONLY)
    return array.itemsize == dtype.itemsize and (
        in_integers or (array.dtype.kind == "V" and array.dtype.name not in _DTYPES)
    )


def _read_described(path: Path, qualifiers: list[str]) -> dict[str, Array]:
    dtype = _DTYPES.get(qualifiers[-1]) if qualifiers else None
    member = ":".join(qualifiers[: -1 if dtype else None])
    read = _read_safetensors if path.suffix.lower() == ".safetensors" else _read_numpy
    tensors = {}
    for name, array in read(path, member).items():
        if array.dtype.kind == "V" and array.dtype.name not in _DTYPES and dtype is None:
            likely = "float8_e4m3fn" if array.itemsize == 1 else "bfloat16"
            raise InvalidArgument(f"holds the opaque dtype {array.dtype}; if that is {likely}, add :{likely}")
        if dtype and _holds_bits_of(array, dtype):
            array = array.view(dtype)
        array = as_array("dtype", array)
        if dtype and array.dtype != dtype and name != "indices":
            raise InvalidArgument(f"expected {dtype.name}, as the name says, but it holds {array.dtype.name}")
        tensors[name] = array
    return tensors


def _read_numpy(path: Path, member: str) -> dict[str, Array]:
    with path.open("rb") as file:
        if not file.read(8).startswith(_NUMPY_MAGIC):
            raise InvalidArgument("expected what numpy.save or numpy.savez writes (pickles are never loaded)")
        file.seek(0)
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            if member:
                raise InvalidArgument(f"expected at most a dtype after the name, such as :bfloat16, got :{member}")
            return {"": loaded}
        return {name: np.asarray(loaded[name]) for name in _members(loaded.files, member)}


def _read_safetensors(path: Path, member: str) -> dict[str, Array]:
    # Its NumPy loader knows no bfloat16.
    entries = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
    tensors = {}
    for name in _members(sorted(entries), member):
        entry = entries[name]
        if entry["dtype"] == "F4":
            tensors[name] = unpacked(np.frombuffer(entry["data"], np.uint8), FLOAT4).reshape(entry["shape"])
            continue
        dtype = as_dtype("dtype", _SAFETENSORS_DTYPES.get(entry["dtype"], entry["dtype"]), TENSOR_DTYPES)
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def _members(names: list[str], member: str) -> list[str]:
    if member and member not in names:
        raise InvalidArgument(f"expected a tensor among {', '.join(names[:20])}, got {member!r}")
    return [member] if member else names
