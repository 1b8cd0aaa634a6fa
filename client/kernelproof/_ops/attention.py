import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._arguments import INT64_MAX, Shape, choice, flag, integer, normalise, real, refuse
from .._draw.data import make_data
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, as_dtype
from .._tensors import TensorSpec
from .op import GivenShape, Op, Output, Specs, Work, as_flag

ALIGNMENTS = ("top_left", "bottom_right")
LAYOUTS = ("bhsd", "bshd")
_STEPS_A_SCORE = 16  # Only a verdict does this work, and it computes each score that many times.
_BOOL: DType = np.dtype("bool")
_AXIS_NAMES = {"b": "batch", "h": "head", "s": "token", "d": "channel"}

_PLAIN = {"scale": None, "window": None, "softcap": None, "mask": False, "batch": 1, "values differ": 0}
_LAYERS = (
    _PLAIN | {"causal": "top_left", "kv heads": 2, "group": 1, "queries": 160, "keys differ": 0, "head dim": 64},
    # This is a step of decoding, with grouped heads.
    _PLAIN
    | {
        "causal": "bottom_right",
        "kv heads": 2,
        "group": 2,
        "queries": 1,
        "keys differ": 1,
        "keys": 300,
        "head dim": 128,
    },
)


class Sizes(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_dim: int
    value_dim: int

    @property
    def scores(self) -> Shape:
        return self.batch, self.heads, self.queries, self.keys


@dataclass(frozen=True)
class Attention(Op):
    """softmax(q @ k.T * scale + mask) @ v, for each head. Query head h reads key head h // group.

    `mask` is boolean, where True keeps a key, or additive. It broadcasts to (batch, heads, queries, keys).
    `window=W` keeps the W keys that end with the query's own, and so is causal. `softcap=c` makes each scaled score
    c * tanh(score / c), before the mask. The LSE is natural, and has the shape (batch, heads, queries).
    A query with no key gives 0, and an LSE of either infinity.
    """

    scale: float | None = field(default=None, metadata=as_flag("the scores' factor; by default 1 / sqrt(head size)."))
    causal: bool | str = field(
        default=False, metadata=as_flag("hide later keys, aligned top_left or bottom_right.", choices=ALIGNMENTS)
    )
    window: int | None = field(default=None, metadata=as_flag("how many keys a query sees, its own included."))
    softcap: float | None = field(default=None, metadata=as_flag("limit the scores to this, by tanh."))
    layout: str = field(default="bhsd", metadata=as_flag("bhsd or bshd.", choices=LAYOUTS))
    return_lse: bool = field(default=False, metadata=as_flag("give each row's log-sum-exp too."))

    _inputs = ("q", "k", "v", "mask")
    _optional_inputs = ("mask",)
    _usual_ndims = (4,)
    _legal_ndims = (4, 4)
    _adds_up = True

    def __post_init__(self) -> None:
        normalise(
            self,
            scale=None if self.scale is None else real("scale", self.scale),
            causal=_as_causal(self.causal),
            window=None if self.window is None else integer("window", self.window, 1, INT64_MAX),
            softcap=None if self.softcap is None else real("softcap", self.softcap),
            layout=choice("layout", self.layout, LAYOUTS),
            return_lse=flag("return_lse", self.return_lse),
        )
        if self.softcap is not None and self.softcap <= 0:
            raise refuse("softcap", "a number above 0, or None", self.softcap)

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with its scale spelled out, and the causal mask that a window implies."""
        usual_scale = 1 / math.sqrt(self._sizes(*shapes).head_dim)
        causal = self.causal or self.window is not None
        return replace(self, scale=usual_scale if self.scale is None else self.scale, causal=causal)

    def output_shape(self, *shapes: GivenShape) -> Shape:
        sizes = self._sizes(*shapes)
        return self._arranged((sizes.batch, sizes.heads, sizes.queries, sizes.value_dim))

    def _sizes(self, *shapes: GivenShape) -> Sizes:
        named = self._shapes(shapes)
        for name in "qkv":
            if len(named[name]) != len(self.layout):
                raise refuse(name, f"a shape of four axes, in the layout {self.layout}", named[name])
        q, k, v = (self._arranged(named[name]) for name in "qkv")
        if not q[3]:
            raise refuse("q", "a last axis of at least 1", named["q"])
        if (k[0], k[3]) != (q[0], q[3]):
            raise refuse("k", f"the batch and the last axis of q, {q[0]} and {q[3]}", named["k"])
        if not k[1] or q[1] % k[1]:
            raise refuse(
                "k", f"a number of heads that divides the {q[1]} of q, in the layout {self.layout}", named["k"]
            )
        if v[:3] != k[:3]:
            raise refuse("v", f"a shape that starts as that of k does, {named['k'][:3]}", named["v"])
        sizes, mask = Sizes(q[0], q[1], k[1], q[2], k[2], q[3], v[3]), named.get("mask", ())
        if len(mask) > 4 or any(
            size not in (1, due) for size, due in zip(mask[::-1], sizes.scores[::-1], strict=False)
        ):
            raise refuse("mask", f"a shape that broadcasts to (batch, heads, queries, keys), {sizes.scores}", mask)
        return sizes

    def _arranged(self, shape: Shape) -> Shape:
        """Turns a shape from bhsd to this op's layout, or back."""
        return tuple(shape["bhsd".index(letter)] for letter in self.layout)

    def _data_dtype(self, specs: Specs) -> DType:
        dtype = super()._data_dtype({name: specs[name] for name in "qkv"})
        if "mask" in specs:
            as_dtype("mask", specs["mask"].dtype, tuple(dict.fromkeys((_BOOL, dtype, FLOAT32))))
        return dtype

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        [values] = super()._outputs(specs, out_dtype)
        rows = self._sizes(*self._in_order(specs)).scores[:3]
        lse = TensorSpec(rows, FLOAT64 if specs["q"].dtype == FLOAT64 else FLOAT32)
        return (values, Output("lse", lse, ("batch", "head", "token"))) if self.return_lse else (values,)

    def _axis_names(self, rank: int) -> tuple[str, ...]:
        return tuple(_AXIS_NAMES[letter] for letter in self.layout)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        sizes = self._sizes(*self._in_order(specs))
        scores = math.prod(sizes.scores)
        return Work(multiply_adds=scores * (sizes.head_dim + sizes.value_dim), steps=_STEPS_A_SCORE * scores)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        sizes = self._sizes(*self._in_order(specs))
        return super()._case_params(specs) | sizes._asdict() | {"has_mask": "mask" in specs}

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        if name == "mask" and spec.dtype != _BOOL:
            kept = make_data(pattern, spec.shape, _BOOL, seed + 1)
            return np.where(kept, make_data("normal", *spec, seed), np.array(-np.inf, spec.dtype))
        # Kernels differ on infinities, on a NaN that is masked, and on values at the ends of float32's range.
        usable = {"infinities": False, "nan": False, "huge": name == "v", "tiny": spec.dtype == FLOAT16}
        headroom = 1 if spec.dtype == FLOAT16 else 2 * max(spec.size, 1)
        return make_data(pattern if usable.get(pattern, True) else "normal", *spec, seed, headroom)

    @classmethod
    def _example(cls) -> Self:
        return cls()

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        genes = draw.genes
        genes.layers(_LAYERS)
        op = cls(
            draw.parameter("scale", (None, 0.25, 1.0), {None: 4}),
            draw.parameter("causal", (False, *ALIGNMENTS), {"top_left": 1.5}),
            draw.parameter("window", (None, 1, 3, 16, 33), {None: 12}),
            draw.parameter("softcap", (None, 2.0, 30.0), {None: 8}),
            draw.parameter("layout", LAYOUTS),
            draw.parameter("return_lse", (False, True), {False: 2}),
        )
        q = op._arranged(given) if (given := draw.given(0)) and len(given) == 4 else None
        k = op._arranged(given) if (given := draw.given(1)) and len(given) == 4 else None
        group = genes.weighted("group", {1: 4, 2: 2, 3: 1, 4: 1}, 1)
        batch, heads, queries, head_dim = q or (
            genes.size("batch", 2, 8, boldness=0.3),
            genes.size("kv heads", 2, 8, boldness=0.3) * group,
            genes.size("queries", 12, 300, boldness=1.5, alignable=True),
            genes.size("head dim", 16, 128, alignable=True),
        )
        square = not genes.weighted("keys differ", {0: 1, 1: 1})
        keys = k[2] if k else queries if square else genes.size("keys", 12, 1024, boldness=1.5, alignable=True)
        value_dim = genes.size("value dim", 16, 128) if genes.weighted("values differ", {0: 6, 1: 1}) else head_dim
        kv = (batch, k[1] if k else heads // math.gcd(heads, group), keys)
        shapes = map(op._arranged, ((batch, heads, queries, head_dim), (*kv, head_dim), (*kv, value_dim)))
        if not draw.has("mask"):
            return op, tuple(shapes)
        mask = (*draw.broadcast("mask", (batch, heads, queries), keep_rank=True), keys)
        return op, (*shapes, mask if genes.weighted("additive", {0: 1, 1: 1}) else TensorSpec(mask, _BOOL))


def _as_causal(value: object) -> bool | str:
    if isinstance(value, str):
        return choice("causal", value, ALIGNMENTS)
    return flag("causal", value) and ALIGNMENTS[0]
