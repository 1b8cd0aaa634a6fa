"""The flags of MIOpenDriver's conv, pool and gemm commands."""

from kernelproof import InvalidArgument
from kernelproof._arguments import Shape, choice

from ..lines import whole_number

# From each short flag to its long name and default. A flag with no short form of its own is keyed by its name.
Table = dict[str, tuple[str, str]]

# These change the problem unless they keep their defaults.
_UNSUPPORTED = (
    *("pad_val", "tensor_vect", "vector_length", "in_cast_type", "wei_cast_type", "out_cast_type"),
    *("in_data", "weights", "in_bias", "dout_data", "out_data", "dinput", "output", "doutput"),
)
# Pool's -W, -D and -H were sizes before they became tensors, and logs of both ages are in use.
_POOL_TENSORS = {"-W": "--input", "-D": "--dinput", "-H": "--doutput"}


def _spatial(flags: str, name: str, default: str) -> Table:
    return {flag: (f"{name}_{axis}", default) for flag, axis in zip(flags, "dhw", strict=True)}


def _unset(**names: str) -> Table:
    return {flag: (name, "") for flag, name in names.items()}


_DRIVER = _unset(i="iter", V="verify", t="time")
_SLIDING: Table = {
    **_DRIVER,
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "z": ("pad_mode", "default"),
    "r": ("pad_val", "0"),
    "F": ("forw", "0"),
    **_unset(w="wall", G="gpualloc"),
}
CONV: Table = {
    **_SLIDING,
    "k": ("out_channels", "32"),
    **_spatial("!HW", "in", "32"),
    **_spatial("@yx", "fil", "3"),
    **_spatial("#uv", "conv_stride", "1"),
    **_spatial("$pq", "pad", "0"),
    **_spatial("^lj", "dilation", "1"),
    **_spatial("%YX", "trans_output_pad", "0"),
    "g": ("group_count", "1"),
    "_": ("spatial_dim", "2"),
    "b": ("bias", "0"),
    "m": ("mode", "conv"),
    "M": ("math_type", "-1"),
    "I": ("in_layout", "NCHW"),
    "f": ("fil_layout", "NCHW"),
    "O": ("out_layout", "NCHW"),
    "Z": ("tensor_vect", "0"),
    "L": ("vector_length", "1"),
    "U": ("in_cast_type", "-1"),
    "R": ("wei_cast_type", "-1"),
    "T": ("out_cast_type", "-1"),
    **_unset(d="in_data", e="weights", a="in_bias", D="dout_data"),
    **_unset(s="search", S="solution", P="printconv", o="dump_output", C="verification_cache", N="init_output_nan"),
    **_unset(Q="use_hip_graph", J="use_hip_graph", **{"&": "tuning_policy", "~": "gpubuffer_check"}),
}
POOL: Table = {
    **_SLIDING,
    **_unset(input="input", dinput="dinput", O="output", doutput="doutput", j="in_data", k="out_data"),
    **_spatial("DHW", "in", "32"),
    **_spatial("Zyx", "win", "3"),
    **_spatial("svu", "pool_stride", "1"),  # height and width are the reverse of conv's
    **_spatial("opq", "pad", "0"),
    "d": ("spatial_dim", "2"),
    "m": ("mode", "max"),
    **_unset(M="index_position", I="index_type", P="print", l="dump_root", U="mt"),
}
GEMM: Table = {
    **_DRIVER,
    "m": ("a_h", "256"),
    "k": ("a_w", "256"),
    "n": ("b_w", "256"),
    "b": ("batch_count", "1"),
    "u": ("transA", "0"),
    "v": ("transB", "0"),
    "C": ("isColMajor", "0"),
    "A": ("alpha", "1"),
    "B": ("beta", "0"),
    **_unset(F="forw", p="parallel"),
}


class Flags:
    def __init__(self, table: Table, words: list[str]) -> None:
        self._defaults = dict(table.values())
        self._values = self._defaults.copy()
        names = {f"-{flag}": name for flag, (name, _) in table.items()} | {f"--{name}": name for name in self._values}
        for position in range(0, len(words), 2):
            flag, *value = words[position : position + 2]
            if flag not in names:
                raise InvalidArgument(f"expected a flag of MIOpenDriver that kernelproof knows, got {flag[:40]!r}")
            if not value or value[0] in names:
                raise InvalidArgument(f"{flag}: expected a value")
            if table is POOL and not value[0].isdigit():
                flag = _POOL_TENSORS.get(flag, flag)
            self._values[names[flag]] = value[0]

    def unsupported(self) -> str | None:
        """The first flag that asks for something that kernelproof does not run."""
        changed = (name for name in _UNSUPPORTED if self._values.get(name) != self._defaults.get(name))
        return next((f"--{name} {self._values[name]}" for name in changed), None)

    def text(self, name: str) -> str:
        return self._values[name]

    def choice(self, name: str, *choices: str) -> str:
        return choice(f"--{name}", self._values[name], choices)

    def number(self, name: str, low: int = 0) -> int:
        return whole_number(f"--{name}", self._values[name], low)

    def spatial(self, name: str, ndim: int, low: int = 1) -> Shape:
        return tuple(self.number(f"{name}_{axis}", low) for axis in "dhw"[-ndim:])

    def ndim(self) -> int:
        return int(self.choice("spatial_dim", "2", "3"))

    def pad_mode(self) -> str:
        return self.choice("pad_mode", "default", "same", "valid")
