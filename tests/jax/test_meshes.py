"""Arrays on several devices, against the same transformations of a closed form.

JAX fixes its devices when it starts, so the checks run as a program of their own.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg

from ..differentiation.problems import GROWTH, RELAXATION, TIGHT

jax = pytest.importorskip("jax")
jnp, Spec = jax.numpy, jax.sharding.PartitionSpec
ROWS, WHOLE = Spec("rows"), Spec()


def solved(k, level):
    return eg.jax.solve(RELAXATION, sweep={"k": k}, shared={"level": level}, **TIGHT).y_final[:, 0]


fused = eg.jax.elementwise(lambda k, level: level + (1 - level) * np.exp(-k))


def exact(k, level):
    return level + (1 - level) * jnp.exp(-k)


def gradient(f):
    return jax.grad(lambda *arrays: jnp.sum(f(*arrays) ** 2), (0, 1))


def by_shard(f, results=ROWS, **options):
    return jax.shard_map(f, in_specs=(ROWS, WHOLE), out_specs=results, **options)


TRANSFORMS = {
    "jit": jax.jit,
    "grad": gradient,
    "vmap": lambda f: jax.jit(lambda k, level: jax.vmap(f, (0, None))(k.reshape(2, 4), level)),
    "shard_map": by_shard,
    "grad of shard_map": lambda f: gradient(by_shard(f)),
    "unchecked": lambda f: jax.jit(gradient(by_shard(f, check_vma=False))),
    "shard_map of grad": lambda f: jax.jit(by_shard(gradient(f), (ROWS, WHOLE))),
}


def check_transformations(k, names):
    for name in names:
        transform = TRANSFORMS[name]
        expected = jax.tree.leaves(transform(exact)(k, jnp.float32(0.7)))
        for function in (solved, fused):
            found = jax.tree.leaves(transform(function)(k, jnp.float32(0.7)))
            for a, b in zip(found, expected, strict=True):
                assert_allclose(a, b, rtol=1e-5, err_msg=name)
                assert str(jax.typeof(a)) == str(jax.typeof(b)), name


def check_noise(k):
    def final(k, seed):
        return eg.jax.solve(GROWTH, sweep={"a": 0 * k}, dt=0.1, seed=seed).y_final

    with pytest.raises(ValueError, match="every shard would have the same noise"):
        jax.jit(by_shard(lambda k, _: final(k, None)))(k, 1)
    own = jax.jit(by_shard(lambda k, seed: final(k, seed + jax.lax.axis_index("rows"))))(k, 1)
    assert len(np.unique(np.asarray(own))) == own.size == 24


def check_sweeps(k):
    assert_allclose(solved(k, 0.5), exact(k, 0.5), 1e-5)
    for sweep in ({"k": k}, eg.grid(k=k)):
        solution = eg.solve_ensemble(RELAXATION.replace(sweep=sweep))
        assert_allclose(solution.y_final[:, 0], exact(k, 0.5), 1e-5)
    assert_allclose(eg.elementwise(np.exp)(k), jnp.exp(k), 1e-5)
    assert "8 SUCCESS" in repr(jax.jit(lambda k: eg.jax.solve(RELAXATION, sweep={"k": k}))(k))


def test_sharded_arrays_and_shard_map():
    subprocess.run(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        env=os.environ
        | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
        check=True,
    )


if __name__ == "__main__":
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
    k = jax.device_put(jnp.linspace(0.5, 2, 8), jax.sharding.NamedSharding(mesh, ROWS))
    check_sweeps(k)
    check_transformations(k, ["jit", "grad"])  # With no mesh entered.
    for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
        mesh = jax.make_mesh((2, 2), ("rows", "spare"), axis_types=(kind, kind))
        jax.sharding.set_mesh(mesh)
        k = jax.device_put(jnp.linspace(0.5, 2, 8), jax.sharding.NamedSharding(mesh, ROWS))
        check_transformations(k, TRANSFORMS)
        check_noise(k)
