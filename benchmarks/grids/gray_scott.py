"""The pattern after 400 steps of periodic reaction and diffusion on 192 x 192, by its rates.

It is a native loop.
"""

import numpy as np

SIZE, STEPS = 192, 400


def inputs():
    rng = np.random.default_rng(2)
    return np.array([0.16, 0.08, 0.035, 0.06]), rng.uniform(0.1, 0.3, (SIZE, SIZE))


def step(xp, rates, u, v):
    def laplacian(a):
        return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4 * a

    spread_u, spread_v, feed, kill = rates
    reaction = u * v * v
    return (
        u + spread_u * laplacian(u) - reaction + feed * (1 - u),
        v + spread_v * laplacian(v) + reaction - (feed + kill) * v,
    )


def objective(rates, start):
    u, v = 1 - 2 * start, start
    for _ in range(STEPS):
        u, v = step(np, rates, u, v)
    return np.mean(v**2)


def jax_objective():
    import jax.numpy as jnp
    from jax import lax

    def objective(rates, start):
        state = 1 - 2 * start, start
        _, v = lax.fori_loop(0, STEPS, lambda _, uv: step(jnp, rates, *uv), state)
        return jnp.mean(v**2)

    return objective
