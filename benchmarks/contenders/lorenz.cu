// The Lorenz sweep as a CUDA programmer writes it: one member a thread, all of it in registers.
// `real`, TSIT5_A, TSIT5_ERROR and one of RK4, FIXED and ADAPTIVE are defined ahead of this text.

struct State { real x, v, z; };

__device__ __forceinline__ State add(State y, real a, State k) {
    return {y.x + a * k.x, y.v + a * k.v, y.z + a * k.z};
}

struct Lorenz {
    real sigma, rho, beta;
    __device__ __forceinline__ State operator()(State y) const {
        return {sigma * (y.v - y.x), y.x * (rho - y.z) - y.v, y.x * y.v - beta * y.z};
    }
};

// Fills k[1] to k[6] from k[0], and returns the next state.
__device__ __forceinline__ State tsit5(Lorenz f, State y, real h, State (&k)[7]) {
    const real a[6][6] = TSIT5_A;
    State stage;
#pragma unroll
    for (int i = 0; i < 6; ++i) {
#ifdef FIXED  // h * a leaves the loop
        stage = y;
#pragma unroll
        for (int j = 0; j <= i; ++j) stage = add(stage, h * a[i][j], k[j]);
#else
        State sum = {a[i][0] * k[0].x, a[i][0] * k[0].v, a[i][0] * k[0].z};
#pragma unroll
        for (int j = 1; j <= i; ++j) sum = add(sum, a[i][j], k[j]);
        stage = i ? add(y, h, sum) : add(y, h * a[0][0], k[0]);
#endif
        k[i + 1] = f(stage);
    }
    return stage;
}

// The controller needs few digits, so it uses the fast float32 instructions in both precisions.
__device__ __forceinline__ float scaled(real error, real before, real after, real rtol, real atol) {
    float ratio = __fdividef(error, atol + rtol * fmax(fabs(before), fabs(after)));
    return ratio * ratio;
}

extern "C" __global__ void lorenz(const real *rho, real *final_states, int count, real sigma,
                                  real beta, real x0, real v0, real z0, real end, real h,
                                  int steps, real rtol, real atol) {
    int member = blockIdx.x * blockDim.x + threadIdx.x;
    if (member >= count) return;
    const Lorenz f = {sigma, rho[member], beta};
    State y = {x0, v0, z0}, k[7];
#if defined(RK4)
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        k[0] = f(y);
        k[1] = f(add(y, h / 2, k[0]));
        k[2] = f(add(y, h / 2, k[1]));
        k[3] = f(add(y, h, k[2]));
        y = add(add(add(add(y, h / 6, k[0]), h / 3, k[1]), h / 3, k[2]), h / 6, k[3]);
    }
#elif defined(FIXED)
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        k[0] = f(y);
        y = tsit5(f, y, h, k);
    }
#else
    const real e[7] = TSIT5_ERROR;
    k[0] = f(y);
    for (real t = 0; t < end && steps > 0; --steps) {
        h = fmin(h, end - t);
        State next = tsit5(f, y, h, k), error = {e[0] * k[0].x, e[0] * k[0].v, e[0] * k[0].z};
#pragma unroll
        for (int j = 1; j < 7; ++j) error = add(error, e[j], k[j]);
        float square = (scaled(h * error.x, y.x, next.x, rtol, atol) +
                        scaled(h * error.v, y.v, next.v, rtol, atol) +
                        scaled(h * error.z, y.z, next.z, rtol, atol)) * (1.0f / 3);
        if (square <= 1) {
            t += h;
            y = next;
            k[0] = k[6];
        }
        h *= fminf(10.0f, fmaxf(0.2f, 0.9f * __powf(square, -0.1f)));
    }
#endif
    final_states[3 * member] = y.x;
    final_states[3 * member + 1] = y.v;
    final_states[3 * member + 2] = y.z;
}
