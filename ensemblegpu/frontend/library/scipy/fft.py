"""`scipy.fft`, whose leading arguments are those of `np.fft`."""

import scipy.fft

from ...values.registry import implements
from ..numpy.fourier import TRANSFORMS

for _name, _run in TRANSFORMS.items():
    implements(getattr(scipy.fft, _name))(_run)
