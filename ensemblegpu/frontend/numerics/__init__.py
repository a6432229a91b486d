"""Numerical routines that a model may call: tables, linear algebra and special functions."""

# The modules here that implement each library. They are imported only once the library has been.
LAZY: dict[str, tuple[str, ...]] = {
    "ensemblegpu.table": ("tables",),
    "math": ("standard",),
    "numpy": ("linalg", "polynomials", "searching"),
    "numpy.fft": ("fourier",),
    "numpy.polynomial": ("polynomial_series",),
    "scipy.fft": ("scipy_fft",),
    "scipy.interpolate": ("scipy_interpolate",),
    "scipy.linalg": ("scipy_linalg",),
    "scipy.signal": ("scipy_signal",),
    "scipy.sparse": ("scipy_sparse",),
    "scipy.spatial.transform": ("scipy_rotation",),
    "scipy.special": ("scipy_special",),
    "scipy.stats": ("scipy_stats",),
}
