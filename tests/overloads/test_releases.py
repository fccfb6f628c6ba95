"""Overloads against the installed NumPy, SciPy and Python, and against releases yet to come."""

import inspect

import numpy as np
import pytest

import autodiff as ad
from autodiff.overloads import table
from autodiff.overloads.private import BOUND, Missing, is_private, is_private_name, private
from autodiff.overloads.signatures import Signatures
from tests.releases import SCIPY, all_overloads
from tests.scripts import run_script

# One overload serves every release and several callables, so these get their arguments by name.
KNOWN_DIFFERENCES = {
    "scipy.linalg.sqrtm": ["blocksize defaults to 64"],
    "scipy.spatial.cKDTree.query": ["workers defaults to None"],
    **{
        f"scipy.stats.rv_discrete.{name}": ["k is in the place of x"]
        for name in ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")
    },
    # Written in C, where the stated signature is not the one that is parsed.
    "ndarray.choose": ["out may be given by position", "mode may be given by position"],
    "numpy.arange": ["step defaults to 1"],
    "numpy.complex128": ["real is in the place of value"],
}

# Prefixes of names, and the releases of SciPy that are known to lack them.
KNOWN_ABSENCES = {
    "numpy.minmax": np.lib.NumpyVersion(np.__version__) < "2.6.0",
    "numpy.linalg._linalg._cond_svdvals": np.lib.NumpyVersion(np.__version__) < "2.6.0",
    "numpy.lib._function_base_impl._unwrap_fallback": np.lib.NumpyVersion(np.__version__) < "2.6.0",
    "scipy._lib._util._lazywhere": SCIPY >= (1, 16),
    "scipy.stats._continuous_distns.xpx": SCIPY < (1, 16),
    "scipy.special._ufuncs._ncx2_cdf": SCIPY >= (1, 17),
    "scipy.special._ufuncs._ncx2_ppf": SCIPY >= (1, 17),
    "scipy.stats._qmvnt._bvnu": SCIPY < (1, 17),
    "scipy.spatial.transform._r": SCIPY < (1, 17),
}


@pytest.fixture(scope="module")
def overloads():
    return all_overloads()


def test_every_module_of_overloads_loads(overloads):
    assert table.UNLOADED_MODULES == {}


def test_each_overload_has_the_signature_of_the_installed_library(overloads):
    found, compared = {}, 0
    for entry in overloads:
        try:
            theirs = inspect.signature(entry.original)
        except ValueError:  # compiled, and without one
            continue
        compared += 1
        pair = Signatures(theirs, inspect.signature(entry.function), not is_private(entry.original))
        name = table.name_of(entry.original)
        if unknown := [x for x in pair.differences() if x not in KNOWN_DIFFERENCES.get(name, ())]:
            found[name] = unknown
    assert found == {}
    assert compared > 600


def test_the_names_that_did_not_resolve_are_known(overloads):
    absent = tuple(prefix for prefix, is_absent in KNOWN_ABSENCES.items() if is_absent)
    missing = [name for name, value in BOUND.items() if isinstance(value, Missing)]
    assert [name for name in missing if not name.startswith(absent)] == []


def scale(x, factor=2.0, shift=0.0):
    return factor * x + shift


def inserted(x, verbose=False, factor=2.0, shift=0.0): ...
def swapped(x, shift=0.0, factor=2.0): ...
def other_default(x, factor=5.0, shift=0.0): ...
def renamed(data, factor=2.0, shift=0.0): ...
def replaced(x, divisor=2.0, shift=0.0): ...
def permitting(x, overwrite_x=False, factor=2.0, shift=0.0): ...
def _replaced(log_x, factor=2.0, shift=0.0): ...


def call(original, *args, **kwargs):
    return table.invoke(table.Overload(original, scale, always=False), args, kwargs)


def test_a_call_is_read_as_the_installed_library_reads_it():
    assert call(inserted, 1.0, False, 3.0) == 3
    assert call(swapped, 1.0, 10.0) == 12
    assert call(swapped, 1.0, 10.0, 3.0) == 13
    assert call(permitting, 1.0, True, 3.0) == call(permitting, 1.0, overwrite_x=True) + 1 == 3
    assert call(other_default, 1.0) == 5
    assert call(renamed, data=1.0, shift=1.0) == 3
    assert call(replaced, 1.0, shift=1.0) == 3
    with pytest.raises(TypeError):
        call(replaced, 1.0, factor=3.0)


@pytest.mark.parametrize(
    ("original", "args"), [(inserted, (1.0, True)), (replaced, (1.0, 4.0)), (_replaced, (1.0,))]
)
def test_an_argument_that_the_overload_does_not_know_is_refused(original, args):
    with pytest.raises(ad.AutodiffError, match="This form of"):
        call(original, *args)


def test_a_missing_name_refuses_its_call(monkeypatch):
    monkeypatch.setitem(BOUND, "scipy._gone.helper", None)
    with pytest.raises(ad.AutodiffError, match=r"needs scipy\._gone\.helper"):
        private("scipy._gone.helper")(1.0)


def test_a_missing_private_attribute_is_refused():
    from scipy import interpolate

    rational = interpolate.AAA(np.linspace(0, 1, 9), np.exp(np.linspace(0, 1, 9)))
    del rational._shape
    with pytest.raises(ad.AutodiffError, match="private _shape"):
        ad.grad(lambda x: rational(x))(0.3)


WITHOUT_NAMES = """
import pkgutil, sys
import numpy as np
from scipy import fft, interpolate, linalg, signal, spatial, stats

for name in sys.argv[1:]:
    owner, _, attribute = name.rpartition(".")
    delattr(pkgutil.resolve_name(owner), attribute)

import autodiff as ad
from autodiff.overloads import table

def slope(f):
    return ad.grad(f)(2.0)

assert slope(lambda a: signal.lfilter([a], [1.0], np.ones(3)).sum()) == 3
assert slope(lambda a: fft.fft(a * np.ones(3)).real.sum()) == 3
assert slope(lambda a: spatial.distance.cdist(a * np.ones((1, 1)), [[0.0]], "euclidean")[0, 0]) == 1
assert slope(lambda a: interpolate.BSpline([0, 0, 1, 1], [0, a], 1)(0.5)) == 0.5
assert slope(lambda a: stats.norm.logpdf(0.0, a)) == -2
assert slope(lambda a: linalg.inv(a * np.eye(1))[0, 0]) == -0.25
assert not table.UNLOADED_MODULES
assert not hasattr(signal, "lsim")
try:
    slope(lambda a: fft.fht(a * np.ones(4), 0.1, 0.0).sum())
except ad.AutodiffError as error:
    assert "_fftlog_backend.fht" in str(error)
else:
    raise AssertionError("fht cannot work without its backend")
"""


def test_names_that_a_release_drops_cost_only_what_needs_them(overloads, tmp_path):
    """All the private names at once, but for the methods that every distribution needs."""
    names = [name for name, x in BOUND.items() if is_private_name(name) and type(x) is not Missing]
    names = [name for name in names if name.startswith("scipy") and ".rv_continuous." not in name]
    run_script(tmp_path, WITHOUT_NAMES, *names, "scipy.signal.lsim", "scipy.linalg.det")
