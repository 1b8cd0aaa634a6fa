"""Python text that reproduces a case. It sets up only as much of the sweep's memory as the failure needs."""

import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from .._criteria import Criteria
from .._dtypes import DType
from .._ops import Op
from .._tensors import is_numpys
from .case import Case
from .convention import Convention
from .function import Function
from .literals import array_literal, dtype_literal, op_literal, operand_literal, scalar_literal
from .misbehaviour import ChangedInput, Fatal, ReadOutside, TwoAnswers, WroteOutside
from .placement import Placement, poison_value
from .runner import Arrays

_TO_HOST = {"numpy": "np.asarray(t)", "torch": "t.detach().cpu().double().numpy()", "cupy": "t.get()"}
_BITS = """def bits(tensors):
    several = tensors if isinstance(tensors, tuple | list) else [tensors]
    return [t is None or {host}.tobytes() for t in several]"""
_PLACE = """def place(values, start, strides, length, poison):
    # Gives a buffer full of poison, and a view of it that holds the values.
    memory = np.full(length, poison, values.dtype)
    steps = tuple(stride * memory.itemsize for stride in strides)
    np.ndarray(values.shape, memory.dtype, memory, start * memory.itemsize, steps)[...] = values"""
_VIEW = {
    "numpy": "    return memory, np.ndarray(values.shape, memory.dtype, memory, start * memory.itemsize, steps)",
    "torch": """    buffer = torch.tensor(memory.view(f"i{{memory.itemsize}}"){device})
    buffer = buffer.view(getattr(torch, memory.dtype.name))
    return buffer, buffer.as_strided(values.shape, strides, start)""",
    "cupy": """    buffer = cupy.array(memory)
    return buffer, cupy.lib.stride_tricks.as_strided(buffer[start:], values.shape, steps)""",
}
_IMPORTS = {"base64.": "base64", "zlib.": "zlib", "ml_dtypes.": "ml_dtypes", "np.": "numpy as np"}


@dataclass(frozen=True)
class Snippets:
    """Writes the snippets of one sweep."""

    kernel_import: str
    convention: Convention
    criteria: Criteria

    @classmethod
    def of(cls, kernel: object, convention: Convention, criteria: Criteria) -> Self:
        return cls(_kernel_import(kernel), convention, criteria)

    def write(self, case: Case, inputs: Arrays, error: BaseException | None) -> str:
        names, tensors = case.op._inputs[: len(inputs)], self.convention.tensors
        lines, first = [_op_line(case.op)], _first_argument(case.op)
        arrays = {**dict.fromkeys(names), **case.named_arrays(inputs)}
        lines += [f"{name} = {array_literal(array, case.period)}" for name, array in arrays.items()]
        guarded = bool(case.out_placements) or isinstance(error, ReadOutside | WroteOutside | Fatal)
        guarded |= not all(placement.is_plain for placement in case.placements)
        compares = isinstance(error, ChangedInput | TwoAnswers | WroteOutside)
        if guarded:
            lines += [_PLACE, _VIEW[tensors].format(device=self._device)]
        if compares:
            lines.append(_BITS.format(host=_TO_HOST[tensors]))
        copies = _arguments(case, names, lambda name: self._copy(name, case.signature.tensor_specs[name].dtype))
        if guarded or compares or case.reused or self.convention.inplace:
            lines += ["def call():", *(f"    {line}" for line in self._steps(case, names, error, guarded))]
            actual = "call()"
        else:
            actual = f"kernel({first}{copies})"
        if isinstance(error, TwoAnswers):
            lines.append('assert all(bits(call()) == bits(call()) for _ in range(10)), "the answers differ"')
        judged = copies if isinstance(case.op, Function) else _arguments(case, names, str)
        lines.append(f"kp.assert_correct(op, {judged}, actual={actual}{self._options(case)})")
        body = "\n".join(lines)
        modules = [module for use, module in _IMPORTS.items() if use in body]
        modules += [*[tensors] * (tensors != "numpy"), "kernelproof as kp"]
        return "\n".join([*(f"import {module}" for module in modules), self.kernel_import, "", body, ""])

    def _steps(self, case: Case, names: tuple[str, ...], error: BaseException | None, guarded: bool) -> list[str]:
        """The body of a function that sets up the tensors, calls the kernel, and returns its answer."""
        given = [f"{name}_given" for name in case.signature.tensor_specs]
        outs = ", ".join(f"{out.name}_given" for out in case.out_placements)
        outs = f"({outs})" if len(case.out_placements) > 1 else outs
        arguments = _arguments(case, names, "{}_given".format)
        call = f"kernel({_first_argument(case.op)}{arguments}{f', out={outs}' if outs else ''})"
        steps, updates = [], []
        for placement in (*case.placements, *case.out_placements):
            name, values = placement.name, _initial_values(case, placement)
            first = f"np.ones_like({name})" if case.reused and placement in case.placements else values
            if guarded:
                steps.append(f"{name}_memory, {name}_given = {_placed(case, placement, first)}")
                updates.append(f"{name}_memory[...] = {_placed(case, placement, values)}[0]")
            else:
                steps.append(f"{name}_given = {self._copy(first, placement.spec.dtype)}")
                updates.append(f"{name}_given[...] = {self._copy(values, placement.spec.dtype)}")
        if case.reused:
            steps += [f"{call}  # The same tensors are then updated in place.", *updates]
        if isinstance(error, WroteOutside):
            watched, complaint = f"{error.name}_memory[{error.position}:][:1]", "a guard was overwritten"
        else:
            watched, complaint = f"[{', '.join(given[self.convention.inplace :])}]", "an input changed"
        if isinstance(error, WroteOutside | ChangedInput):
            steps += [f"before = bits({watched})", f"answer = {call}"]
            steps.append(f'assert bits({watched}) == before, "{complaint}"')
        else:
            steps.append(call if outs else f"answer = {call}")
        answer = f"{given[0]} if answer is None else answer" if self.convention.inplace else "answer"
        return [*steps, f"return {outs or answer}"]

    def _copy(self, array: str, dtype: DType) -> str:
        if self.convention.tensors != "torch":
            return f"{array}.copy()" if self.convention.tensors == "numpy" else f"cupy.array({array})"
        if is_numpys(dtype):
            return f"torch.tensor({array}{self._device})"
        return f"torch.tensor({array}.view(np.int{8 * dtype.itemsize}){self._device}).view(torch.{dtype.name})"

    @property
    def _device(self) -> str:
        if self.convention.device == "auto":
            return ", device='cuda' if torch.cuda.is_available() else 'cpu'"
        return "" if self.convention.device is None else f", device={self.convention.device!r}"

    def _options(self, case: Case) -> str:
        options = {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in dataclasses.fields(self.criteria)
            if (value := getattr(self.criteria, field.name)) != field.default
        }
        signature = case.signature
        usual = signature.op._out_dtypes(signature.data_dtype)[0]
        if (signature.quantized or signature.outputs[0].dtype != usual) and not isinstance(case.op, Function):
            options["out_dtype"] = signature.outputs[0].dtype.name
        return "".join(f", {name}={value!r}" for name, value in options.items())


def _arguments(case: Case, names: tuple[str, ...], text_of: Callable[[str], str]) -> str:
    """The inputs of a call. An absent one goes by its name, which is bound to None."""
    operands = zip(names, case.signature.operands(text_of), strict=False)
    return ", ".join(operand_literal(operand or name) for name, operand in operands)


def _op_line(op: Op) -> str:
    return op.subject.import_line if isinstance(op, Function) else f"op = {op_literal(op)}"


def _first_argument(op: Op) -> str:
    return "" if isinstance(op, Function) else "op, "


def _initial_values(case: Case, placement: Placement) -> str:
    if placement in case.placements:
        return placement.name
    shape, dtype = placement.spec
    return f"np.full({shape}, {scalar_literal(poison_value(case.poison, dtype))}, {dtype_literal(dtype)})"


def _placed(case: Case, placement: Placement, values: str) -> str:
    poison = scalar_literal(case.guard_value(placement))
    return f"place({values}, {placement.start}, {placement.strides}, {placement.length}, {poison})"


def _kernel_import(kernel: object) -> str:
    """The line that binds it to `kernel`. Its own name may also be an input's, as k is."""
    module, name = getattr(kernel, "__module__", ""), getattr(kernel, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is not kernel or not name.isidentifier():
        return "# kernel is the function that was swept"
    if module == "__main__" or not all(part.isidentifier() for part in module.split(".")):
        return f"kernel = {name}  # the function that was swept"
    return f"from {module} import {name}" + " as kernel" * (name != "kernel")
