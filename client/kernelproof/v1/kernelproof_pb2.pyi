from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[Dtype]
    DTYPE_FLOAT64: _ClassVar[Dtype]
    DTYPE_FLOAT32: _ClassVar[Dtype]
    DTYPE_FLOAT16: _ClassVar[Dtype]
    DTYPE_BFLOAT16: _ClassVar[Dtype]
    DTYPE_INT8: _ClassVar[Dtype]
    DTYPE_UINT8: _ClassVar[Dtype]
    DTYPE_INT32: _ClassVar[Dtype]
    DTYPE_INT64: _ClassVar[Dtype]
    DTYPE_INT16: _ClassVar[Dtype]
    DTYPE_UINT16: _ClassVar[Dtype]
    DTYPE_UINT32: _ClassVar[Dtype]
    DTYPE_UINT64: _ClassVar[Dtype]
    DTYPE_BOOL: _ClassVar[Dtype]
    DTYPE_COMPLEX64: _ClassVar[Dtype]
    DTYPE_COMPLEX128: _ClassVar[Dtype]
    DTYPE_FLOAT8_E4M3FN: _ClassVar[Dtype]
    DTYPE_FLOAT8_E5M2: _ClassVar[Dtype]
    DTYPE_FLOAT8_E4M3FNUZ: _ClassVar[Dtype]
    DTYPE_FLOAT8_E5M2FNUZ: _ClassVar[Dtype]
    DTYPE_FLOAT4_E2M1FN: _ClassVar[Dtype]
    DTYPE_INT4: _ClassVar[Dtype]
    DTYPE_UINT4: _ClassVar[Dtype]
    DTYPE_FLOAT8_E8M0FNU: _ClassVar[Dtype]

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_UNSPECIFIED: _ClassVar[Layout]
    LAYOUT_CHANNELS_FIRST: _ClassVar[Layout]
    LAYOUT_CHANNELS_LAST: _ClassVar[Layout]
DTYPE_UNSPECIFIED: Dtype
DTYPE_FLOAT64: Dtype
DTYPE_FLOAT32: Dtype
DTYPE_FLOAT16: Dtype
DTYPE_BFLOAT16: Dtype
DTYPE_INT8: Dtype
DTYPE_UINT8: Dtype
DTYPE_INT32: Dtype
DTYPE_INT64: Dtype
DTYPE_INT16: Dtype
DTYPE_UINT16: Dtype
DTYPE_UINT32: Dtype
DTYPE_UINT64: Dtype
DTYPE_BOOL: Dtype
DTYPE_COMPLEX64: Dtype
DTYPE_COMPLEX128: Dtype
DTYPE_FLOAT8_E4M3FN: Dtype
DTYPE_FLOAT8_E5M2: Dtype
DTYPE_FLOAT8_E4M3FNUZ: Dtype
DTYPE_FLOAT8_E5M2FNUZ: Dtype
DTYPE_FLOAT4_E2M1FN: Dtype
DTYPE_INT4: Dtype
DTYPE_UINT4: Dtype
DTYPE_FLOAT8_E8M0FNU: Dtype
LAYOUT_UNSPECIFIED: Layout
LAYOUT_CHANNELS_FIRST: Layout
LAYOUT_CHANNELS_LAST: Layout

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "fill", "scalings")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    SCALINGS_FIELD_NUMBER: _ClassVar[int]
    dtype: Dtype
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    fill: Fill
    scalings: _containers.RepeatedCompositeFieldContainer[Scaling]
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., fill: _Optional[_Union[Fill, _Mapping]] = ..., scalings: _Optional[_Iterable[_Union[Scaling, _Mapping]]] = ...) -> None: ...

class Scaling(_message.Message):
    __slots__ = ("scale", "zero_point", "block")
    SCALE_FIELD_NUMBER: _ClassVar[int]
    ZERO_POINT_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    scale: Tensor
    zero_point: Tensor
    block: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, scale: _Optional[_Union[Tensor, _Mapping]] = ..., zero_point: _Optional[_Union[Tensor, _Mapping]] = ..., block: _Optional[_Iterable[int]] = ...) -> None: ...

class Fill(_message.Message):
    __slots__ = ("kind", "seed", "low", "high", "mean", "std", "start", "step", "value")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Fill.Kind]
        KIND_UNIFORM: _ClassVar[Fill.Kind]
        KIND_NORMAL: _ClassVar[Fill.Kind]
        KIND_INTEGERS: _ClassVar[Fill.Kind]
        KIND_SEQUENCE: _ClassVar[Fill.Kind]
        KIND_CONSTANT: _ClassVar[Fill.Kind]
    KIND_UNSPECIFIED: Fill.Kind
    KIND_UNIFORM: Fill.Kind
    KIND_NORMAL: Fill.Kind
    KIND_INTEGERS: Fill.Kind
    KIND_SEQUENCE: Fill.Kind
    KIND_CONSTANT: Fill.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    STD_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    kind: Fill.Kind
    seed: int
    low: float
    high: float
    mean: float
    std: float
    start: float
    step: float
    value: float
    def __init__(self, kind: _Optional[_Union[Fill.Kind, str]] = ..., seed: _Optional[int] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., mean: _Optional[float] = ..., std: _Optional[float] = ..., start: _Optional[float] = ..., step: _Optional[float] = ..., value: _Optional[float] = ...) -> None: ...

class Expression(_message.Message):
    __slots__ = ("nodes",)
    class Node(_message.Message):
        __slots__ = ("input", "number", "function")
        INPUT_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        input: int
        number: float
        function: str
        def __init__(self, input: _Optional[int] = ..., number: _Optional[float] = ..., function: _Optional[str] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Expression.Node]
    def __init__(self, nodes: _Optional[_Iterable[_Union[Expression.Node, _Mapping]]] = ...) -> None: ...

class Padding(_message.Message):
    __slots__ = ("before", "after", "same")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    SAME_FIELD_NUMBER: _ClassVar[int]
    before: _containers.RepeatedScalarFieldContainer[int]
    after: _containers.RepeatedScalarFieldContainer[int]
    same: bool
    def __init__(self, before: _Optional[_Iterable[int]] = ..., after: _Optional[_Iterable[int]] = ..., same: bool = ...) -> None: ...

class ConvRequest(_message.Message):
    __slots__ = ("x", "w", "bias", "extras", "stride", "padding", "dilation", "groups", "layout", "precision", "epilogue", "out_dtype", "device")
    class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PRECISION_UNSPECIFIED: _ClassVar[ConvRequest.Precision]
        PRECISION_IEEE: _ClassVar[ConvRequest.Precision]
        PRECISION_TF32: _ClassVar[ConvRequest.Precision]
    PRECISION_UNSPECIFIED: ConvRequest.Precision
    PRECISION_IEEE: ConvRequest.Precision
    PRECISION_TF32: ConvRequest.Precision
    X_FIELD_NUMBER: _ClassVar[int]
    W_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    EPILOGUE_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    w: Tensor
    bias: Tensor
    extras: _containers.RepeatedCompositeFieldContainer[Tensor]
    stride: _containers.RepeatedScalarFieldContainer[int]
    padding: Padding
    dilation: _containers.RepeatedScalarFieldContainer[int]
    groups: int
    layout: Layout
    precision: ConvRequest.Precision
    epilogue: Expression
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., w: _Optional[_Union[Tensor, _Mapping]] = ..., bias: _Optional[_Union[Tensor, _Mapping]] = ..., extras: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., stride: _Optional[_Iterable[int]] = ..., padding: _Optional[_Union[Padding, _Mapping]] = ..., dilation: _Optional[_Iterable[int]] = ..., groups: _Optional[int] = ..., layout: _Optional[_Union[Layout, str]] = ..., precision: _Optional[_Union[ConvRequest.Precision, str]] = ..., epilogue: _Optional[_Union[Expression, _Mapping]] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class ConvTransposeRequest(_message.Message):
    __slots__ = ("x", "w", "bias", "extras", "stride", "padding", "dilation", "groups", "layout", "precision", "epilogue", "output_padding", "out_dtype", "device")
    X_FIELD_NUMBER: _ClassVar[int]
    W_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    EPILOGUE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PADDING_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    w: Tensor
    bias: Tensor
    extras: _containers.RepeatedCompositeFieldContainer[Tensor]
    stride: _containers.RepeatedScalarFieldContainer[int]
    padding: Padding
    dilation: _containers.RepeatedScalarFieldContainer[int]
    groups: int
    layout: Layout
    precision: ConvRequest.Precision
    epilogue: Expression
    output_padding: _containers.RepeatedScalarFieldContainer[int]
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., w: _Optional[_Union[Tensor, _Mapping]] = ..., bias: _Optional[_Union[Tensor, _Mapping]] = ..., extras: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., stride: _Optional[_Iterable[int]] = ..., padding: _Optional[_Union[Padding, _Mapping]] = ..., dilation: _Optional[_Iterable[int]] = ..., groups: _Optional[int] = ..., layout: _Optional[_Union[Layout, str]] = ..., precision: _Optional[_Union[ConvRequest.Precision, str]] = ..., epilogue: _Optional[_Union[Expression, _Mapping]] = ..., output_padding: _Optional[_Iterable[int]] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class GradRequest(_message.Message):
    __slots__ = ("dy", "inputs", "conv", "conv_transpose", "pool", "wrt", "out_dtype", "device")
    DY_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    CONV_FIELD_NUMBER: _ClassVar[int]
    CONV_TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    WRT_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    dy: Tensor
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    conv: ConvRequest
    conv_transpose: ConvTransposeRequest
    pool: PoolRequest
    wrt: str
    out_dtype: Dtype
    device: str
    def __init__(self, dy: _Optional[_Union[Tensor, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., conv: _Optional[_Union[ConvRequest, _Mapping]] = ..., conv_transpose: _Optional[_Union[ConvTransposeRequest, _Mapping]] = ..., pool: _Optional[_Union[PoolRequest, _Mapping]] = ..., wrt: _Optional[str] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class MatmulRequest(_message.Message):
    __slots__ = ("x", "w", "bias", "extras", "transpose_x", "transpose_w", "precision", "epilogue", "out_dtype", "device")
    class Precision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PRECISION_UNSPECIFIED: _ClassVar[MatmulRequest.Precision]
        PRECISION_IEEE: _ClassVar[MatmulRequest.Precision]
        PRECISION_TF32: _ClassVar[MatmulRequest.Precision]
    PRECISION_UNSPECIFIED: MatmulRequest.Precision
    PRECISION_IEEE: MatmulRequest.Precision
    PRECISION_TF32: MatmulRequest.Precision
    X_FIELD_NUMBER: _ClassVar[int]
    W_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_X_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_W_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    EPILOGUE_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    w: Tensor
    bias: Tensor
    extras: _containers.RepeatedCompositeFieldContainer[Tensor]
    transpose_x: bool
    transpose_w: bool
    precision: MatmulRequest.Precision
    epilogue: Expression
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., w: _Optional[_Union[Tensor, _Mapping]] = ..., bias: _Optional[_Union[Tensor, _Mapping]] = ..., extras: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., transpose_x: bool = ..., transpose_w: bool = ..., precision: _Optional[_Union[MatmulRequest.Precision, str]] = ..., epilogue: _Optional[_Union[Expression, _Mapping]] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class PoolRequest(_message.Message):
    __slots__ = ("x", "kind", "window", "stride", "padding", "dilation", "ceil_mode", "count_include_pad", "return_indices", "layout", "out_dtype", "device")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[PoolRequest.Kind]
        KIND_MAX: _ClassVar[PoolRequest.Kind]
        KIND_MIN: _ClassVar[PoolRequest.Kind]
        KIND_ABSMAX: _ClassVar[PoolRequest.Kind]
        KIND_AVG: _ClassVar[PoolRequest.Kind]
        KIND_SUM: _ClassVar[PoolRequest.Kind]
    KIND_UNSPECIFIED: PoolRequest.Kind
    KIND_MAX: PoolRequest.Kind
    KIND_MIN: PoolRequest.Kind
    KIND_ABSMAX: PoolRequest.Kind
    KIND_AVG: PoolRequest.Kind
    KIND_SUM: PoolRequest.Kind
    X_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    CEIL_MODE_FIELD_NUMBER: _ClassVar[int]
    COUNT_INCLUDE_PAD_FIELD_NUMBER: _ClassVar[int]
    RETURN_INDICES_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    kind: PoolRequest.Kind
    window: _containers.RepeatedScalarFieldContainer[int]
    stride: _containers.RepeatedScalarFieldContainer[int]
    padding: Padding
    dilation: _containers.RepeatedScalarFieldContainer[int]
    ceil_mode: bool
    count_include_pad: bool
    return_indices: bool
    layout: Layout
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., kind: _Optional[_Union[PoolRequest.Kind, str]] = ..., window: _Optional[_Iterable[int]] = ..., stride: _Optional[_Iterable[int]] = ..., padding: _Optional[_Union[Padding, _Mapping]] = ..., dilation: _Optional[_Iterable[int]] = ..., ceil_mode: bool = ..., count_include_pad: bool = ..., return_indices: bool = ..., layout: _Optional[_Union[Layout, str]] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class ElementwiseRequest(_message.Message):
    __slots__ = ("inputs", "expression", "out_dtype", "device")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    EXPRESSION_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    expression: Expression
    out_dtype: Dtype
    device: str
    def __init__(self, inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., expression: _Optional[_Union[Expression, _Mapping]] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class TopKRequest(_message.Message):
    __slots__ = ("x", "k", "axis", "largest", "sorted", "out_dtype", "device")
    X_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    SORTED_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    k: int
    axis: int
    largest: bool
    sorted: bool
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., k: _Optional[int] = ..., axis: _Optional[int] = ..., largest: bool = ..., sorted: bool = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class ReduceRequest(_message.Message):
    __slots__ = ("x", "kind", "axis", "keepdims", "out_dtype", "device")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[ReduceRequest.Kind]
        KIND_SUM: _ClassVar[ReduceRequest.Kind]
        KIND_MEAN: _ClassVar[ReduceRequest.Kind]
        KIND_MAX: _ClassVar[ReduceRequest.Kind]
        KIND_MIN: _ClassVar[ReduceRequest.Kind]
        KIND_ARGMAX: _ClassVar[ReduceRequest.Kind]
        KIND_ARGMIN: _ClassVar[ReduceRequest.Kind]
    KIND_UNSPECIFIED: ReduceRequest.Kind
    KIND_SUM: ReduceRequest.Kind
    KIND_MEAN: ReduceRequest.Kind
    KIND_MAX: ReduceRequest.Kind
    KIND_MIN: ReduceRequest.Kind
    KIND_ARGMAX: ReduceRequest.Kind
    KIND_ARGMIN: ReduceRequest.Kind
    X_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEPDIMS_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    kind: ReduceRequest.Kind
    axis: _containers.RepeatedScalarFieldContainer[int]
    keepdims: bool
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., kind: _Optional[_Union[ReduceRequest.Kind, str]] = ..., axis: _Optional[_Iterable[int]] = ..., keepdims: bool = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class SoftmaxRequest(_message.Message):
    __slots__ = ("x", "axis", "log", "out_dtype", "device")
    X_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    axis: int
    log: bool
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., axis: _Optional[int] = ..., log: bool = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class LayerNormRequest(_message.Message):
    __slots__ = ("x", "weight", "bias", "eps", "out_dtype", "device")
    X_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    weight: Tensor
    bias: Tensor
    eps: float
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., weight: _Optional[_Union[Tensor, _Mapping]] = ..., bias: _Optional[_Union[Tensor, _Mapping]] = ..., eps: _Optional[float] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class RMSNormRequest(_message.Message):
    __slots__ = ("x", "weight", "eps", "out_dtype", "device")
    X_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    x: Tensor
    weight: Tensor
    eps: float
    out_dtype: Dtype
    device: str
    def __init__(self, x: _Optional[_Union[Tensor, _Mapping]] = ..., weight: _Optional[_Union[Tensor, _Mapping]] = ..., eps: _Optional[float] = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class AttentionRequest(_message.Message):
    __slots__ = ("q", "k", "v", "mask", "scale", "causal", "window", "softcap", "layout", "return_lse", "out_dtype", "device")
    class Causal(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CAUSAL_UNSPECIFIED: _ClassVar[AttentionRequest.Causal]
        CAUSAL_TOP_LEFT: _ClassVar[AttentionRequest.Causal]
        CAUSAL_BOTTOM_RIGHT: _ClassVar[AttentionRequest.Causal]
    CAUSAL_UNSPECIFIED: AttentionRequest.Causal
    CAUSAL_TOP_LEFT: AttentionRequest.Causal
    CAUSAL_BOTTOM_RIGHT: AttentionRequest.Causal
    class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LAYOUT_UNSPECIFIED: _ClassVar[AttentionRequest.Layout]
        LAYOUT_BHSD: _ClassVar[AttentionRequest.Layout]
        LAYOUT_BSHD: _ClassVar[AttentionRequest.Layout]
    LAYOUT_UNSPECIFIED: AttentionRequest.Layout
    LAYOUT_BHSD: AttentionRequest.Layout
    LAYOUT_BSHD: AttentionRequest.Layout
    Q_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    V_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    CAUSAL_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    SOFTCAP_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    RETURN_LSE_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor
    scale: float
    causal: AttentionRequest.Causal
    window: int
    softcap: float
    layout: AttentionRequest.Layout
    return_lse: bool
    out_dtype: Dtype
    device: str
    def __init__(self, q: _Optional[_Union[Tensor, _Mapping]] = ..., k: _Optional[_Union[Tensor, _Mapping]] = ..., v: _Optional[_Union[Tensor, _Mapping]] = ..., mask: _Optional[_Union[Tensor, _Mapping]] = ..., scale: _Optional[float] = ..., causal: _Optional[_Union[AttentionRequest.Causal, str]] = ..., window: _Optional[int] = ..., softcap: _Optional[float] = ..., layout: _Optional[_Union[AttentionRequest.Layout, str]] = ..., return_lse: bool = ..., out_dtype: _Optional[_Union[Dtype, str]] = ..., device: _Optional[str] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("conv", "pool", "elementwise", "top_k", "matmul", "conv_transpose", "grad", "reduce", "softmax", "layer_norm", "rms_norm", "attention")
    CONV_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    ELEMENTWISE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    CONV_TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    LAYER_NORM_FIELD_NUMBER: _ClassVar[int]
    RMS_NORM_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    conv: ConvRequest
    pool: PoolRequest
    elementwise: ElementwiseRequest
    top_k: TopKRequest
    matmul: MatmulRequest
    conv_transpose: ConvTransposeRequest
    grad: GradRequest
    reduce: ReduceRequest
    softmax: SoftmaxRequest
    layer_norm: LayerNormRequest
    rms_norm: RMSNormRequest
    attention: AttentionRequest
    def __init__(self, conv: _Optional[_Union[ConvRequest, _Mapping]] = ..., pool: _Optional[_Union[PoolRequest, _Mapping]] = ..., elementwise: _Optional[_Union[ElementwiseRequest, _Mapping]] = ..., top_k: _Optional[_Union[TopKRequest, _Mapping]] = ..., matmul: _Optional[_Union[MatmulRequest, _Mapping]] = ..., conv_transpose: _Optional[_Union[ConvTransposeRequest, _Mapping]] = ..., grad: _Optional[_Union[GradRequest, _Mapping]] = ..., reduce: _Optional[_Union[ReduceRequest, _Mapping]] = ..., softmax: _Optional[_Union[SoftmaxRequest, _Mapping]] = ..., layer_norm: _Optional[_Union[LayerNormRequest, _Mapping]] = ..., rms_norm: _Optional[_Union[RMSNormRequest, _Mapping]] = ..., attention: _Optional[_Union[AttentionRequest, _Mapping]] = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("values", "indices", "execution", "further")
    class FurtherEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    FURTHER_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    indices: Tensor
    execution: Execution
    further: _containers.MessageMap[str, Tensor]
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ..., further: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...

class ConvResponse(_message.Message):
    __slots__ = ("values", "execution")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    execution: Execution
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ...) -> None: ...

class PoolResponse(_message.Message):
    __slots__ = ("values", "indices", "execution")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    indices: Tensor
    execution: Execution
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ...) -> None: ...

class ElementwiseResponse(_message.Message):
    __slots__ = ("values", "execution")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    execution: Execution
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ...) -> None: ...

class TopKResponse(_message.Message):
    __slots__ = ("values", "indices", "execution")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    values: Tensor
    indices: Tensor
    execution: Execution
    def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ...) -> None: ...

class Execution(_message.Message):
    __slots__ = ("device", "kernel", "seconds")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    device: Device
    kernel: str
    seconds: float
    def __init__(self, device: _Optional[_Union[Device, _Mapping]] = ..., kernel: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("kind", "name", "uuid", "host", "driver")
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    kind: str
    name: str
    uuid: str
    host: str
    driver: str
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ..., uuid: _Optional[str] = ..., host: _Optional[str] = ..., driver: _Optional[str] = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ("conv", "pool", "elementwise", "top_k", "matmul", "conv_transpose", "grad", "reduce", "softmax", "layer_norm", "rms_norm", "attention", "actual", "node_kernel", "allow", "rtol", "atol", "reference", "ulps")
    class Reference(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REFERENCE_UNSPECIFIED: _ClassVar[VerifyRequest.Reference]
        REFERENCE_CPU: _ClassVar[VerifyRequest.Reference]
        REFERENCE_GPU: _ClassVar[VerifyRequest.Reference]
        REFERENCE_BOTH: _ClassVar[VerifyRequest.Reference]
    REFERENCE_UNSPECIFIED: VerifyRequest.Reference
    REFERENCE_CPU: VerifyRequest.Reference
    REFERENCE_GPU: VerifyRequest.Reference
    REFERENCE_BOTH: VerifyRequest.Reference
    class Outputs(_message.Message):
        __slots__ = ("values", "indices", "count", "further")
        class FurtherEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Tensor
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
        VALUES_FIELD_NUMBER: _ClassVar[int]
        INDICES_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        FURTHER_FIELD_NUMBER: _ClassVar[int]
        values: Tensor
        indices: Tensor
        count: int
        further: _containers.MessageMap[str, Tensor]
        def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ..., count: _Optional[int] = ..., further: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...
    class NodeKernel(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    CONV_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    ELEMENTWISE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    CONV_TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    LAYER_NORM_FIELD_NUMBER: _ClassVar[int]
    RMS_NORM_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    ACTUAL_FIELD_NUMBER: _ClassVar[int]
    NODE_KERNEL_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FIELD_NUMBER: _ClassVar[int]
    RTOL_FIELD_NUMBER: _ClassVar[int]
    ATOL_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    ULPS_FIELD_NUMBER: _ClassVar[int]
    conv: ConvRequest
    pool: PoolRequest
    elementwise: ElementwiseRequest
    top_k: TopKRequest
    matmul: MatmulRequest
    conv_transpose: ConvTransposeRequest
    grad: GradRequest
    reduce: ReduceRequest
    softmax: SoftmaxRequest
    layer_norm: LayerNormRequest
    rms_norm: RMSNormRequest
    attention: AttentionRequest
    actual: VerifyRequest.Outputs
    node_kernel: VerifyRequest.NodeKernel
    allow: _containers.RepeatedScalarFieldContainer[str]
    rtol: float
    atol: float
    reference: VerifyRequest.Reference
    ulps: float
    def __init__(self, conv: _Optional[_Union[ConvRequest, _Mapping]] = ..., pool: _Optional[_Union[PoolRequest, _Mapping]] = ..., elementwise: _Optional[_Union[ElementwiseRequest, _Mapping]] = ..., top_k: _Optional[_Union[TopKRequest, _Mapping]] = ..., matmul: _Optional[_Union[MatmulRequest, _Mapping]] = ..., conv_transpose: _Optional[_Union[ConvTransposeRequest, _Mapping]] = ..., grad: _Optional[_Union[GradRequest, _Mapping]] = ..., reduce: _Optional[_Union[ReduceRequest, _Mapping]] = ..., softmax: _Optional[_Union[SoftmaxRequest, _Mapping]] = ..., layer_norm: _Optional[_Union[LayerNormRequest, _Mapping]] = ..., rms_norm: _Optional[_Union[RMSNormRequest, _Mapping]] = ..., attention: _Optional[_Union[AttentionRequest, _Mapping]] = ..., actual: _Optional[_Union[VerifyRequest.Outputs, _Mapping]] = ..., node_kernel: _Optional[_Union[VerifyRequest.NodeKernel, _Mapping]] = ..., allow: _Optional[_Iterable[str]] = ..., rtol: _Optional[float] = ..., atol: _Optional[float] = ..., reference: _Optional[_Union[VerifyRequest.Reference, str]] = ..., ulps: _Optional[float] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("report",)
    REPORT_FIELD_NUMBER: _ClassVar[int]
    report: Report
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("verdict", "problem", "stats", "worst", "findings", "error_map", "device", "kernel", "reference", "timings")
    class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        VERDICT_UNSPECIFIED: _ClassVar[Report.Verdict]
        VERDICT_PASS: _ClassVar[Report.Verdict]
        VERDICT_IMPRECISE: _ClassVar[Report.Verdict]
        VERDICT_WRONG: _ClassVar[Report.Verdict]
        VERDICT_INCONCLUSIVE: _ClassVar[Report.Verdict]
    VERDICT_UNSPECIFIED: Report.Verdict
    VERDICT_PASS: Report.Verdict
    VERDICT_IMPRECISE: Report.Verdict
    VERDICT_WRONG: Report.Verdict
    VERDICT_INCONCLUSIVE: Report.Verdict
    class TimingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    WORST_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    ERROR_MAP_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    verdict: Report.Verdict
    problem: str
    stats: Stats
    worst: _containers.RepeatedCompositeFieldContainer[Element]
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    error_map: ErrorMap
    device: Device
    kernel: str
    reference: str
    timings: _containers.ScalarMap[str, float]
    def __init__(self, verdict: _Optional[_Union[Report.Verdict, str]] = ..., problem: _Optional[str] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., worst: _Optional[_Iterable[_Union[Element, _Mapping]]] = ..., findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., error_map: _Optional[_Union[ErrorMap, _Mapping]] = ..., device: _Optional[_Union[Device, _Mapping]] = ..., kernel: _Optional[str] = ..., reference: _Optional[str] = ..., timings: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ("count", "mismatches", "max_abs_error", "mean_abs_error", "rms_error", "max_rel_error", "max_ulp_error", "mean_signed_ulp", "relative_l2", "max_bound_ratio", "nan_mismatches", "inf_mismatches", "ulp_histogram", "resolution")
    class Bin(_message.Message):
        __slots__ = ("label", "count")
        LABEL_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        label: str
        count: int
        def __init__(self, label: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...
    COUNT_FIELD_NUMBER: _ClassVar[int]
    MISMATCHES_FIELD_NUMBER: _ClassVar[int]
    MAX_ABS_ERROR_FIELD_NUMBER: _ClassVar[int]
    MEAN_ABS_ERROR_FIELD_NUMBER: _ClassVar[int]
    RMS_ERROR_FIELD_NUMBER: _ClassVar[int]
    MAX_REL_ERROR_FIELD_NUMBER: _ClassVar[int]
    MAX_ULP_ERROR_FIELD_NUMBER: _ClassVar[int]
    MEAN_SIGNED_ULP_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_L2_FIELD_NUMBER: _ClassVar[int]
    MAX_BOUND_RATIO_FIELD_NUMBER: _ClassVar[int]
    NAN_MISMATCHES_FIELD_NUMBER: _ClassVar[int]
    INF_MISMATCHES_FIELD_NUMBER: _ClassVar[int]
    ULP_HISTOGRAM_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    count: int
    mismatches: int
    max_abs_error: float
    mean_abs_error: float
    rms_error: float
    max_rel_error: float
    max_ulp_error: float
    mean_signed_ulp: float
    relative_l2: float
    max_bound_ratio: float
    nan_mismatches: int
    inf_mismatches: int
    ulp_histogram: _containers.RepeatedCompositeFieldContainer[Stats.Bin]
    resolution: float
    def __init__(self, count: _Optional[int] = ..., mismatches: _Optional[int] = ..., max_abs_error: _Optional[float] = ..., mean_abs_error: _Optional[float] = ..., rms_error: _Optional[float] = ..., max_rel_error: _Optional[float] = ..., max_ulp_error: _Optional[float] = ..., mean_signed_ulp: _Optional[float] = ..., relative_l2: _Optional[float] = ..., max_bound_ratio: _Optional[float] = ..., nan_mismatches: _Optional[int] = ..., inf_mismatches: _Optional[int] = ..., ulp_histogram: _Optional[_Iterable[_Union[Stats.Bin, _Mapping]]] = ..., resolution: _Optional[float] = ...) -> None: ...

class Element(_message.Message):
    __slots__ = ("index", "actual", "expected", "bound", "actual_integer", "expected_integer")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ACTUAL_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    ACTUAL_INTEGER_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    index: _containers.RepeatedScalarFieldContainer[int]
    actual: float
    expected: float
    bound: float
    actual_integer: int
    expected_integer: int
    def __init__(self, index: _Optional[_Iterable[int]] = ..., actual: _Optional[float] = ..., expected: _Optional[float] = ..., bound: _Optional[float] = ..., actual_integer: _Optional[int] = ..., expected_integer: _Optional[int] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("kind", "severity", "message", "details_json")
    class Severity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SEVERITY_UNSPECIFIED: _ClassVar[Finding.Severity]
        SEVERITY_NOTE: _ClassVar[Finding.Severity]
        SEVERITY_IMPRECISE: _ClassVar[Finding.Severity]
        SEVERITY_WRONG: _ClassVar[Finding.Severity]
        SEVERITY_INCONCLUSIVE: _ClassVar[Finding.Severity]
    SEVERITY_UNSPECIFIED: Finding.Severity
    SEVERITY_NOTE: Finding.Severity
    SEVERITY_IMPRECISE: Finding.Severity
    SEVERITY_WRONG: Finding.Severity
    SEVERITY_INCONCLUSIVE: Finding.Severity
    KIND_FIELD_NUMBER: _ClassVar[int]
    SEVERITY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_JSON_FIELD_NUMBER: _ClassVar[int]
    kind: str
    severity: Finding.Severity
    message: str
    details_json: str
    def __init__(self, kind: _Optional[str] = ..., severity: _Optional[_Union[Finding.Severity, str]] = ..., message: _Optional[str] = ..., details_json: _Optional[str] = ...) -> None: ...

class ErrorMap(_message.Message):
    __slots__ = ("axes", "row_label", "column_label", "rows")
    class Axis(_message.Message):
        __slots__ = ("name", "size", "mismatch_share", "max_bound_ratio")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        MISMATCH_SHARE_FIELD_NUMBER: _ClassVar[int]
        MAX_BOUND_RATIO_FIELD_NUMBER: _ClassVar[int]
        name: str
        size: int
        mismatch_share: _containers.RepeatedScalarFieldContainer[float]
        max_bound_ratio: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, name: _Optional[str] = ..., size: _Optional[int] = ..., mismatch_share: _Optional[_Iterable[float]] = ..., max_bound_ratio: _Optional[_Iterable[float]] = ...) -> None: ...
    class Row(_message.Message):
        __slots__ = ("max_bound_ratio",)
        MAX_BOUND_RATIO_FIELD_NUMBER: _ClassVar[int]
        max_bound_ratio: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, max_bound_ratio: _Optional[_Iterable[float]] = ...) -> None: ...
    AXES_FIELD_NUMBER: _ClassVar[int]
    ROW_LABEL_FIELD_NUMBER: _ClassVar[int]
    COLUMN_LABEL_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    axes: _containers.RepeatedCompositeFieldContainer[ErrorMap.Axis]
    row_label: str
    column_label: str
    rows: _containers.RepeatedCompositeFieldContainer[ErrorMap.Row]
    def __init__(self, axes: _Optional[_Iterable[_Union[ErrorMap.Axis, _Mapping]]] = ..., row_label: _Optional[str] = ..., column_label: _Optional[str] = ..., rows: _Optional[_Iterable[_Union[ErrorMap.Row, _Mapping]]] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("version", "devices", "limits")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    version: str
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    limits: _containers.ScalarMap[str, int]
    def __init__(self, version: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ..., limits: _Optional[_Mapping[str, int]] = ...) -> None: ...

class RunStreamRequest(_message.Message):
    __slots__ = ("header", "chunk")
    class Header(_message.Message):
        __slots__ = ("conv", "pool", "elementwise", "top_k", "matmul", "conv_transpose", "grad", "reduce", "softmax", "layer_norm", "rms_norm", "attention")
        CONV_FIELD_NUMBER: _ClassVar[int]
        POOL_FIELD_NUMBER: _ClassVar[int]
        ELEMENTWISE_FIELD_NUMBER: _ClassVar[int]
        TOP_K_FIELD_NUMBER: _ClassVar[int]
        MATMUL_FIELD_NUMBER: _ClassVar[int]
        CONV_TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
        GRAD_FIELD_NUMBER: _ClassVar[int]
        REDUCE_FIELD_NUMBER: _ClassVar[int]
        SOFTMAX_FIELD_NUMBER: _ClassVar[int]
        LAYER_NORM_FIELD_NUMBER: _ClassVar[int]
        RMS_NORM_FIELD_NUMBER: _ClassVar[int]
        ATTENTION_FIELD_NUMBER: _ClassVar[int]
        conv: ConvRequest
        pool: PoolRequest
        elementwise: ElementwiseRequest
        top_k: TopKRequest
        matmul: MatmulRequest
        conv_transpose: ConvTransposeRequest
        grad: GradRequest
        reduce: ReduceRequest
        softmax: SoftmaxRequest
        layer_norm: LayerNormRequest
        rms_norm: RMSNormRequest
        attention: AttentionRequest
        def __init__(self, conv: _Optional[_Union[ConvRequest, _Mapping]] = ..., pool: _Optional[_Union[PoolRequest, _Mapping]] = ..., elementwise: _Optional[_Union[ElementwiseRequest, _Mapping]] = ..., top_k: _Optional[_Union[TopKRequest, _Mapping]] = ..., matmul: _Optional[_Union[MatmulRequest, _Mapping]] = ..., conv_transpose: _Optional[_Union[ConvTransposeRequest, _Mapping]] = ..., grad: _Optional[_Union[GradRequest, _Mapping]] = ..., reduce: _Optional[_Union[ReduceRequest, _Mapping]] = ..., softmax: _Optional[_Union[SoftmaxRequest, _Mapping]] = ..., layer_norm: _Optional[_Union[LayerNormRequest, _Mapping]] = ..., rms_norm: _Optional[_Union[RMSNormRequest, _Mapping]] = ..., attention: _Optional[_Union[AttentionRequest, _Mapping]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: RunStreamRequest.Header
    chunk: bytes
    def __init__(self, header: _Optional[_Union[RunStreamRequest.Header, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class RunStreamResponse(_message.Message):
    __slots__ = ("header", "chunk")
    class Header(_message.Message):
        __slots__ = ("values", "indices", "execution", "further")
        class FurtherEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Tensor
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...
        VALUES_FIELD_NUMBER: _ClassVar[int]
        INDICES_FIELD_NUMBER: _ClassVar[int]
        EXECUTION_FIELD_NUMBER: _ClassVar[int]
        FURTHER_FIELD_NUMBER: _ClassVar[int]
        values: Tensor
        indices: Tensor
        execution: Execution
        further: _containers.MessageMap[str, Tensor]
        def __init__(self, values: _Optional[_Union[Tensor, _Mapping]] = ..., indices: _Optional[_Union[Tensor, _Mapping]] = ..., execution: _Optional[_Union[Execution, _Mapping]] = ..., further: _Optional[_Mapping[str, Tensor]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: RunStreamResponse.Header
    chunk: bytes
    def __init__(self, header: _Optional[_Union[RunStreamResponse.Header, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class VerifyStreamRequest(_message.Message):
    __slots__ = ("header", "chunk")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: VerifyRequest
    chunk: bytes
    def __init__(self, header: _Optional[_Union[VerifyRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class VerifyStreamResponse(_message.Message):
    __slots__ = ("report",)
    REPORT_FIELD_NUMBER: _ClassVar[int]
    report: Report
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...
