"""rebop from Python: the network is built once, with mass-action rates, and run for each path."""

import numpy as np
import rebop

from ...cases import Case
from ...models import VILAR_REACTIONS, VILAR_SPECIES
from .. import Trial


def prepare(case: Case, n: int, backend: str) -> Trial:
    network = rebop.Gillespie()
    for reaction in VILAR_REACTIONS:
        network.add_reaction(*reaction)
    start = dict(zip(VILAR_SPECIES, map(int, case.y0), strict=True))
    times = case.options["t_eval"]

    def call() -> list:
        rng = np.random.default_rng(0)
        return [network.run(start, times[-1], len(times) - 1, rng=rng) for _ in range(n)]

    def counts(paths: list) -> np.ndarray:
        return np.array([np.transpose([path[name] for name in VILAR_SPECIES]) for path in paths])

    return Trial(call, counts)
