"""Write docs/supported.md. Run `python docs/generate_supported.py` after adding a case."""

import importlib
import inspect
import pkgutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from autodiff.overloads import opaque, table  # noqa: E402
from gradients import default_registry  # noqa: E402
from tests.cases import Case, all_cases  # noqa: E402
from tests.refused import REFUSED  # noqa: E402

VERSIONS = "NumPy {}.{} and SciPy {}.{}".format(
    *np.__version__.split(".")[:2], *scipy.__version__.split(".")[:2]
)
POLYNOMIALS = "polynomial chebyshev legendre laguerre hermite hermite_e polyutils"
SCIPY = """fft fftpack integrate interpolate linalg ndimage optimize optimize.elementwise signal
    signal.windows sparse sparse.csgraph sparse.linalg
    spatial spatial.distance spatial.transform special stats cluster.hierarchy"""
LIBRARIES = {
    "NumPy": [
        *("np", "ndarray", "np.linalg", "np.fft", "np.emath", "np.lib.stride_tricks"),
        *("np.polynomial", *(f"np.polynomial.{name}" for name in POLYNOMIALS.split())),
    ],
    "NumPy's random draws": ["np.random.Generator", "np.random.RandomState"],
    "SciPy": [f"scipy.{name}" for name in SCIPY.split()],
    "Python": ["builtins", "math", "cmath", "statistics"],
}
MODULES = [module for modules in LIBRARIES.values() for module in modules]
KINDS = "Supported", "Refused", "No gradient by nature"

INTRODUCTION = f"""# Supported functions

What autodiff does with the public names of {VERSIONS}.
`python docs/generate_supported.py` writes this page from the rules, the overloads and the tests.

- **Supported**: a test compares the value with the library's own, the first and second derivatives
  with finite differences, and the compiled gradient with the eager one at a second point. An option
  or an argument that has no derivative is refused. ¹ marks a function with a tested form whose
  second derivative is refused, and ² one with a form that `jit` runs eagerly.
- **Refused**: a test shows that a watched argument raises `AutodiffError`. To give such a function
  a derivative, see [custom gradients](custom.md).
- **No gradient by nature**: the result is an index, a truth, a description or a step function. It
  takes watched arguments, and its result is a constant.

A name that is not listed has no float argument, or is untested. If it is written in Python it is
followed, and works when all that it calls is supported. If it is compiled, it is refused.
"""

PACKAGES = """## Other packages

None of these is a dependency. See [pandas, xarray and units](packages.md) for their limits.

| Package | Releases tested | What the tests do | In CI |
| --- | --- | --- | --- |
| pandas | 2.2, 3.1 | Each family of methods, and generated chains, against pandas itself | Yes |
| xarray | 2026.9, 2026.12 | Alignment, `interp`, groups, windows, weights, writes | Yes |
| Numba | 0.68 | `njit`, `jit`, `vectorize`, `guvectorize` | Yes |
| Pint | 0.25, 0.26 | Quantities, conversions, NumPy's functions | Yes |
| astropy | 8.0 | Quantities, table columns, a flat cosmology | Yes |
| ASE | 3.30 | An EMT cluster; molecular dynamics | No |
| colour-science | 0.4 | An appearance model; a correction matrix | No |
| control | 0.10 | A step response | No |
| FilterPy | 2.0 | Linear and unscented Kalman filters | No |
| lmfit | 1.3 | A composite model | No |
| NetworkX | 3.6 | PageRank | No |
| pykalman | 0.11 | A likelihood | No |
| scikit-learn | 1.9 | A pipeline that ends in `Ridge` | No |
| SymPy | 1.14 | Functions from `lambdify` | No |
| thermo | 0.6 | An equation of state | No |
| tmm | 0.2 | Thin films | No |
| gsw | 3.6 | Refused, since it is C; `ad.differences` serves | No |

The programs in `tests/programs` run wherever their package is installed."""


def resolved(module: str) -> Any:
    return pkgutil.resolve_name(
        {"np": "numpy", "ndarray": "numpy.ndarray"}.get(module, module.replace("np.", "numpy.", 1))
    )


def by_module(cases: Iterable[Case]) -> dict[str, dict[str, list[Case]]]:
    """A case of a method, such as `scipy.stats.norm.pdf`, counts for the name that owns it."""
    found: dict[str, dict[str, list[Case]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        dotted = case.name.split()[0]
        dotted = dotted if "." in dotted else f"builtins.{dotted}"
        module = max((m for m in MODULES if dotted.startswith(f"{m}.")), key=len, default=None)
        if module is not None:
            name = dotted.removeprefix(f"{module}.").split(".")[0]
            if hasattr(resolved(module), name) and not inspect.ismodule(
                getattr(resolved(module), name)
            ):
                found[module][name].append(case)
    return found


def is_flat(function: Any) -> bool:
    if isinstance(function, np.ufunc) and function.__name__ in default_registry:
        return default_registry.lookup(function.__name__) is None
    if isinstance(function, np.ufunc):
        loops = [loop.split("->") for loop in function.types]
        made = "".join(outputs for inputs, outputs in loops if "d" in inputs)
        return bool(made) and set(made) == {"?"}
    entry = table.lookup(function)
    called = entry and getattr(entry.function, "func", entry.function)
    if getattr(called, "__module__", None) == "autodiff.overloads.numpy.inspection":
        return True
    return called in (opaque.call_discrete, opaque.call_descriptive)


def flat_names(module: str) -> set[str]:
    owner = resolved(module)
    names = [name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_")]
    twin = np if module == "ndarray" else owner  # methods share the overloads of functions
    return {name for name in names if is_flat(getattr(twin, name, None))}


def marked(name: str, cases: list[Case]) -> str:
    first_order, eager = any(c.order == 1 for c in cases), any(not c.compiles for c in cases)
    return f"`{name}`" + "¹" * first_order + "²" * eager


def listing() -> dict[str, list[list[str]]]:
    """For each module, its names of each of the `KINDS`."""
    for module in SCIPY.split():
        importlib.import_module(f"scipy.{module}")
    tested, refused, lists = by_module(all_cases()), by_module(REFUSED), {}
    for module in MODULES:
        flat = flat_names(module)
        lists[module] = [
            [marked(name, tested[module][name]) for name in sorted(tested[module].keys() - flat)],
            [f"`{name}`" for name in sorted(refused[module])],
            [f"`{name}`" for name in sorted(flat)],
        ]
    return lists


def page() -> str:
    lists = listing()
    rows = ["| Names | Supported | Refused | Share supported |", "| --- | --: | --: | --: |"]
    groups = LIBRARIES | {f"`{module}`": [module] for module in LIBRARIES["SciPy"]}
    for title, modules in groups.items():
        good, refused = (sum(len(lists[module][kind]) for module in modules) for kind in (0, 1))
        rows.append(f"| {title} | {good} | {refused} | {good / (good + refused):.1%} |")
    parts = [INTRODUCTION.rstrip(), "\n".join(rows), PACKAGES]
    for module, kinds in lists.items():
        parts.append(f"## `{module}`")
        for kind, names in zip(KINDS, kinds):
            parts += [textwrap.fill(f"**{kind}:** {' '.join(names)}", 100)] if names else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (ROOT / "docs" / "supported.md").write_text(page())
