"""Encodes TMA descriptors with the driver."""

import ctypes

import numpy as np
from cuda.bindings import driver

from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError

from .program import TensorMap

TENSOR_MAP_BYTES = 128
_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32"}


def encode_tensor_map(spec: TensorMap, address: int) -> Array:
    """The descriptor as a by-value kernel argument. Reads outside the tensor give zeros."""
    type_name = "TFLOAT32" if spec.round_to_tf32 else "UINT8" if spec.dtype.itemsize == 1 else _TYPES[spec.dtype.name]
    tensor = (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{type_name}"),
        len(spec.sizes),
        address,
        [driver.cuuint64_t(size) for size in spec.sizes],
        [driver.cuuint64_t(stride) for stride in spec.strides],
    )
    access = (
        [driver.cuuint32_t(step) for step in spec.steps or (1,) * len(spec.sizes)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{spec.swizzle}B' if spec.swizzle else 'NONE'}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if spec.corners is None:
        box = [driver.cuuint32_t(size) for size in spec.box]
        status, encoded = driver.cuTensorMapEncodeTiled(*tensor, box, *access)
    else:
        status, encoded = driver.cuTensorMapEncodeIm2col(*tensor, *map(list, spec.corners), *spec.box, *access)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the driver refused a tensor map ({status.name}): {spec}")
    words = np.frombuffer(ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES), np.uint64).copy()
    small = spec.sizes[-1] * spec.strides[-1] < 128 * 1024
    if spec.corners is not None and small and driver.cuDriverGetVersion()[1] <= 13010:
        words[1] &= ~np.uint64(1 << 21)  # these drivers set a bit wrongly for small tensors, as CUTLASS records
    return words.view(f"V{TENSOR_MAP_BYTES}")
