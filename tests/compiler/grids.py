"""Time loops on grids of any size, as people write them."""

import hashlib

import numpy as np

import autodiff as ad

STEPS = 9


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def heat(start):
    u, diffusivity = start.copy(), 0.1 + 0.05 * np.sin(start[1:-1, 1:-1])
    for _ in range(STEPS):
        u[1:-1, 1:-1] += diffusivity * laplacian(u)
    return np.sum(u**2)


def wave(u):
    before, speed = u, 0.2 * np.cos(u[0, 0])
    for _ in range(STEPS):
        u, before = 2 * u - before + np.pad(speed * laplacian(u), 1), u
    return np.sum(u**2)


def periodic(u):
    v = u * u
    for _ in range(STEPS):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -2, 1)
        u, v = 0.25 * around - 0.1 * u * v, np.tanh(v + np.roll(u, -3, 0))
    return np.sum(u * v)


def adaptive(u):
    total = 0.0
    for _ in range(STEPS):
        step = 0.1 / (1 + np.mean(u * u))
        u = u + step * np.pad(laplacian(u), 1)
        total += step * np.sum(np.sin(u))
    return total


def history(start):
    u = np.zeros((STEPS + 1, *start.shape))
    u[0] = start
    for i in range(STEPS):
        u[i + 1, 1:-1, 1:-1] = np.sin(u[i, 1:-1, 1:-1] + 0.1 * laplacian(u[i]))
    return np.sum(u**2)


def burgers(u):
    for _ in range(STEPS):
        flux = 0.25 * (u[1:] ** 2 + u[:-1] ** 2) - 0.6 * (u[1:] - u[:-1])
        u = np.concatenate([u[:1], u[1:-1] - 0.3 * (flux[1:] - flux[:-1]), u[-1:]])
    return np.sum(u**2)


def cube(u):
    for _ in range(STEPS):
        u = np.pad(np.tanh(u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] - u[:-2, 1:-1, 2:]), 1) - u / 2
    return np.sum(u**2)


def mirrored(u):
    for _ in range(STEPS):
        u = np.sin(u[::-1] + u.T) + u / 2
    return np.sum(u**2)


TIME_LOOPS = {
    function.__name__: (function, shape)
    for function, shape in [
        *((function, (45, 26)) for function in (heat, wave, periodic, adaptive, history)),
        (burgers, (1500,)),
        (cube, (22, 7, 20)),
        (mirrored, (35, 35)),
    ]
}


def start(shape):
    return np.random.default_rng(0).uniform(-0.8, 0.8, shape)


def digest(scale):
    """Of the bits of all compiled values and gradients, on grids with sides that much longer."""
    bits = hashlib.sha256()
    for function, shape in TIME_LOOPS.values():
        u = start([round(n * scale ** (2 / len(shape))) for n in shape])
        fast = ad.jit(ad.value_and_grad(function))
        for part in (*fast(u), *fast(u), *fast(u)):
            bits.update(part.tobytes())
    return bits.hexdigest()
