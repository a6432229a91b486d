"""How the members of the C family differ. Templates are filled in with `str.format`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..ir import BOOL, F32, F64, I8, I32, I64, U32, Type

# Whole warps of 32 and wavefronts of 64. A block waits for its slowest thread, so it is small.
THREADS_PER_BLOCK = 128


@dataclass(frozen=True)
class Dialect:
    """The spelling of one language.

    Attributes:
        constant_table: Declares float64 constants that instructions read from memory. As literals,
            they would take two more instructions at each use.
        heavy_kernel: Begins one that may have all the registers that a thread can.
        claim: Adds 1 to an int atomically, and gives what it held.
        keep_rolled: Goes before a loop that should not be unrolled.
        types: As computed with. In buffers and in arguments, a boolean is an unsigned char.
        unsigned: For arithmetic that wraps around.
        float32_suffix: Ends the name of a math function's float32 form.
        fused: `a * b + c` where one rounding is allowed, but not required.
        bitcasts: Between integers and floats, by the type that they give.
        textures: The parameter's type and the lookup, for one, two and three dimensions.
        most_parameters: Past this many, numbers are passed in buffers.
        detect_cuts: Some of the language's drivers end long loops silently.
    """

    preamble: str
    float64_preamble: str
    constant_table: str | None
    keep_rolled: str
    types: Mapping[Type, str]
    unsigned: Mapping[Type, str]
    int64_suffix: str
    float32_suffix: str
    kernel: str
    heavy_kernel: str
    claim: str
    function: str
    large_function: str
    member: str
    buffer: str
    restrict: str
    fused: str
    mulhi: str
    integer_abs: str
    bitcasts: Mapping[Type, str]
    texture_preamble: str
    texel: str
    textures: tuple[tuple[str, str], ...]
    most_parameters: int
    detect_cuts: bool


_COMMON_TYPES = {BOOL: "bool", I32: "int", U32: "unsigned", F32: "float", F64: "double"}

CUDA = Dialect(
    preamble="",
    float64_preamble="",
    constant_table="__constant__ double constants[] = {{\n  {}}};\n\n",
    keep_rolled='_Pragma("unroll 1") ',
    types={**_COMMON_TYPES, I8: "signed char", I64: "long long"},
    unsigned={I32: "unsigned", I64: "unsigned long long"},
    int64_suffix="LL",
    float32_suffix="f",
    kernel=f'extern "C" __global__ void __launch_bounds__({THREADS_PER_BLOCK})',
    heavy_kernel=f'extern "C" __global__ void __launch_bounds__({THREADS_PER_BLOCK}, 1)',
    claim="atomicAdd({}, 1)",
    function="static __device__",
    large_function="static __device__ __attribute__((noinline))",
    member=f"(long long)blockIdx.x * {THREADS_PER_BLOCK} + threadIdx.x",
    buffer="{}*",
    restrict=" __restrict__",
    fused="fma{f}({a}, {b}, {c})",
    mulhi="__umulhi({}, {})",
    integer_abs="{x} < 0 ? 0 - {unsigned} : {unsigned}",
    bitcasts={
        F32: "__int_as_float({})",
        I32: "__float_as_int({})",
        U32: "__float_as_uint({})",
        F64: "__longlong_as_double({})",
        I64: "__double_as_longlong({})",
    },
    texture_preamble="",
    texel="{} + 0.5f",
    textures=(
        ("cudaTextureObject_t", "tex1D<float>({}, {})"),
        ("cudaTextureObject_t", "tex2D<float>({}, {})"),
        ("cudaTextureObject_t", "tex3D<float>({}, {})"),
    ),
    most_parameters=500,  # 4 kB
    detect_cuts=False,
)

# CuPy's texture objects do not work on ROCm.
HIP = replace(CUDA, textures=())

OPENCL = Dialect(
    preamble="#pragma OPENCL FP_CONTRACT ON\n",
    float64_preamble="#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n",
    constant_table=None,
    keep_rolled="",  # With the pragma, rusticl does not finish compiling.
    types={**_COMMON_TYPES, I8: "char", I64: "long"},
    unsigned={I32: "unsigned", I64: "ulong"},
    int64_suffix="L",
    float32_suffix="",
    kernel="__kernel void",
    heavy_kernel="__kernel void",
    claim="atomic_inc({})",
    function="static",
    large_function="static",
    member="(long)get_global_id(0)",
    buffer="__global {}*",
    restrict=" restrict",
    fused="{a} * {b} + {c}",  # `fma` is emulated, slowly, where the hardware has none.
    mulhi="mul_hi({}, {})",
    integer_abs="abs({x})",
    bitcasts={
        F32: "as_float({})",
        I32: "as_int({})",
        U32: "as_uint({})",
        F64: "as_double({})",
        I64: "as_long({})",
    },
    texture_preamble=(
        "__constant sampler_t linear = "
        "CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;\n"
    ),
    texel="fmin(fmax({}, 0.0f), 1e9f) + 0.5f",  # A lookup at NaN or infinity is undefined.
    textures=(
        ("__read_only image1d_t", "read_imagef({}, linear, {}).x"),
        ("__read_only image2d_t", "read_imagef({}, linear, (float2)({})).x"),
        ("__read_only image3d_t", "read_imagef({}, linear, (float4)({}, 0.0f)).x"),
    ),
    most_parameters=120,  # 1 kB
    detect_cuts=True,
)
