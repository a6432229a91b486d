"""`python -m benchmarks.store_references` writes the stored references anew. It needs Cantera."""

import numpy as np

from . import references
from .cases import CASES
from .plan import HEADLINE_CASES


def computed(name: str) -> tuple[str, np.ndarray]:
    case = CASES[name].adjusted()
    return references.name_of(case, case.distinct), case.reference(case, case.distinct)


if __name__ == "__main__":
    np.savez_compressed(references.STORED, **dict(map(computed, HEADLINE_CASES)))
