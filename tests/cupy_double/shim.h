// Lets a CUDA or HIP kernel compile as host C++. It includes nothing, as those compilers don't.
#define __global__
#define __device__
#define __forceinline__ inline
#define __constant__ static
#define __launch_bounds__(...)

struct Index { unsigned x; };
static __thread Index gridDim, blockDim, blockIdx, threadIdx;

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(cbrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(fmin) BINARY(fmax) BINARY(copysign) BINARY(fmod) BINARY(pow) BINARY(hypot) BINARY(atan2)
float fmaf(float, float, float);
double fma(double, double, double);
}

#define BITCAST(name, To, From) \
  static inline To name(From x) { To y; __builtin_memcpy(&y, &x, sizeof y); return y; }
BITCAST(__int_as_float, float, int)
BITCAST(__float_as_int, int, float)
BITCAST(__float_as_uint, unsigned, float)
BITCAST(__longlong_as_double, double, long long)
BITCAST(__double_as_longlong, long long, double)

#define __fdividef(a, b) (float(a) / float(b))
#define __powf powf

static inline int atomicAdd(int* at, int x) { return __atomic_fetch_add(at, x, __ATOMIC_RELAXED); }
static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

// Clamped, linear filtering as the CUDA programming guide defines it: item i sits at i + 0.5, and
// the weights have eight fractional bits.
struct Texture { const float* items; long long lengths[3]; };
typedef const Texture* cudaTextureObject_t;

static inline float filtered(const Texture* texture, const float* at, int axis, long long row) {
  if (axis < 0) return texture->items[row];
  const long long last = texture->lengths[axis] - 1;
  const float x = fminf(fmaxf(at[axis] - 0.5f, 0), last);
  const long long low = x, high = low < last ? low + 1 : last;
  const float weight = rintf((x - low) * 256) / 256;
  return (1 - weight) * filtered(texture, at, axis - 1, row * (last + 1) + low)
         + weight * filtered(texture, at, axis - 1, row * (last + 1) + high);
}

template <class T> T tex3D(cudaTextureObject_t texture, float x, float y, float z) {
  const float at[] = {x, y, z};
  return filtered(texture, at, 2, 0);
}
template <class T> T tex2D(cudaTextureObject_t t, float x, float y) { return tex3D<T>(t, x, y, 0); }
template <class T> T tex1D(cudaTextureObject_t t, float x) { return tex3D<T>(t, x, 0, 0); }
