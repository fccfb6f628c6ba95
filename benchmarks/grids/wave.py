"""Misfit after 600 steps of a wave on 256 x 256, by the speeds. It is a native loop."""

import numpy as np

SIZE, STEPS = 256, 600


def inputs():
    rng = np.random.default_rng(1)
    bump = np.exp(-(np.linspace(-6.0, 6.0, SIZE) ** 2))
    return rng.uniform(0.1, 0.2, (SIZE - 2, SIZE - 2)), np.outer(bump, bump)


def objective(speeds, start):
    u, before = start.copy(), start.copy()
    for _ in range(STEPS):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        after = 2.0 * u - before
        after[1:-1, 1:-1] += speeds * laplacian
        u, before = after, u
    return np.sum((u - start) ** 2)


def jax_objective():
    import jax.numpy as jnp
    from jax import lax

    def objective(speeds, start):
        speeds = jnp.pad(speeds, 1)

        def step(_, state):
            u, before = state
            wide = jnp.pad(u, 1)
            around = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]
            return 2.0 * u - before + speeds * (around - 4.0 * u), u

        return jnp.sum((lax.fori_loop(0, STEPS, step, (start, start))[0] - start) ** 2)

    return objective
