"""The tools that are timed.

Each builder returns the function to time, which maps the arguments to (value, gradient), and a
conversion, made outside the timing, from NumPy arguments to the tool's own.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.workload import map_leaves


def unchanged(args):
    return args


def build_numpy(module):
    objective = module.objective
    return lambda *args: (objective(*args), None), unchanged


def build_autodiff_eager(module):
    import autodiff

    return autodiff.value_and_grad(module.objective), unchanged


def build_autodiff_jit(module):
    import autodiff

    return autodiff.jit(autodiff.value_and_grad(module.objective)), unchanged


def build_autograd(module):
    import autograd.numpy

    module.np = autograd.numpy
    for package in ("scipy.special", "scipy.linalg"):
        plain, twin = map(importlib.import_module, (package, f"autograd.{package}"))
        for name, value in list(vars(module).items()):
            if callable(value) and getattr(plain, name, None) is value:
                setattr(module, name, getattr(twin, name))
    return autograd.value_and_grad(module.objective), unchanged


def build_torch(module, compiled=False):
    import torch

    objective = module.torch_objective()
    if compiled:
        objective = torch.compile(objective)

    def call(params, *data):
        value = objective(params, *data)
        return value.detach(), torch.autograd.grad(value, params)

    def convert(args):
        params, *data = map_leaves(torch.from_numpy, args)
        return map_leaves(torch.Tensor.requires_grad_, params), *data

    return call, convert


def build_torch_compile(module):
    return build_torch(module, compiled=True)


def build_jax(module):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Handing each call to another thread only adds latency when the caller waits for it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    compiled = jax.jit(jax.value_and_grad(module.jax_objective()))

    def call(*args):
        value, gradient = compiled(*args)
        # The outputs of one executable become ready together.
        return value.block_until_ready(), gradient

    def convert(args):
        return jax.block_until_ready(jax.device_put(map_leaves(np.copy, args)))

    return call, convert


@dataclass(frozen=True)
class Tool:
    package: str
    build: Callable
    must_pass: bool = True


TOOLS = {
    "numpy": Tool("numpy", build_numpy),
    "autodiff-eager": Tool("autodiff", build_autodiff_eager),
    "autodiff-jit": Tool("autodiff", build_autodiff_jit),
    "autograd": Tool("autograd", build_autograd, must_pass=False),
    "torch": Tool("torch", build_torch),
    "jax": Tool("jax", build_jax),
    "torch-compile": Tool("torch", build_torch_compile, must_pass=False),
}
DEFAULT_TOOLS = [name for name in TOOLS if name != "torch-compile"]
