"""Misfit after 20 in-place steps of heat flow on 1024 x 1024, by the start. It is unrolled."""

import numpy as np

SIZE, STEPS, RATE = 1024, 20, 0.2


def inputs():
    rng = np.random.default_rng(0)
    return rng.random((SIZE, SIZE)), rng.random((SIZE, SIZE))


def objective(start, target):
    u = start.copy()
    for _ in range(STEPS):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += RATE * (around - 4.0 * u[1:-1, 1:-1])
    return np.sum((u - target) ** 2)


def jax_objective():
    import jax.numpy as jnp
    from jax import lax

    def objective(start, target):
        rates = jnp.pad(jnp.full((SIZE - 2, SIZE - 2), RATE), 1)

        def step(_, u):
            wide = jnp.pad(u, 1)
            around = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]
            return u + rates * (around - 4.0 * u)

        return jnp.sum((lax.fori_loop(0, STEPS, step, start) - target) ** 2)

    return objective
