"""Special values are NumPy's, and kernels suit other processors and other builds of SciPy."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_triangular

from autodiff.compiler.kernels import blas, instructions, llvm
from autodiff.compiler.lowering import linalg, products
from tests.compiler.tools import assert_same, calls_of, compiled, run_script

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def replayed(function, ordinary, special):
    jitted = compiled(function)
    jitted(ordinary)
    result = jitted(special)
    assert len(jitted.jitted.replays) == 1
    return result


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (50, 3), (3, 50)])
def test_a_sum_of_negative_zeros(shape):
    sums = lambda x: [x.sum(), x.sum(0), x.sum(1), x.mean()]
    assert repr(replayed(sums, np.ones(shape), -np.zeros(shape))) == repr(sums(-np.zeros(shape)))


@pytest.mark.parametrize("kind", [float, np.float64, np.array, lambda x: np.full(2, x)])
@pytest.mark.parametrize("base", [-np.inf, -0.0])
def test_a_power_of_one_half(kind, base):
    roots = lambda x: [x**0.5, np.power(x, 0.5), np.float_power(x, 0.5)]
    assert repr(compiled(roots)(kind(base))) == repr(roots(kind(base)))


@pytest.mark.parametrize(("dtype", "edge"), [(np.complex128, 710), (np.complex64, 89)])
def test_complex_exp_near_overflow_and_at_infinity(dtype, edge):
    reals, imags = (
        [edge - 1, edge, 1.9 * edge, np.inf, -np.inf],
        [0, 1, 1.57, 1e-30, np.inf, np.nan],
    )
    z = np.array([complex(a, b) for a in reals for b in imags], dtype)
    found = replayed(np.exp, np.ones_like(z), z)
    for part in (np.real, np.imag):
        assert_allclose(part(found), part(np.exp(z)), rtol=16 * np.finfo(dtype).eps)


OUT_OF_RANGE = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, 1e19, -1.5, 300.0])


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_casts_out_of_range_as_on_this_processor(dtype):
    cast = lambda x: x.astype(dtype)
    assert_array_equal(replayed(cast, np.ones(8), OUT_OF_RANGE), cast(OUT_OF_RANGE))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_casts_that_saturate(dtype, monkeypatch):
    monkeypatch.setattr(instructions, "SATURATES", True)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    expected = [0, high, low, *[min(max(int(x), low), high) for x in OUT_OF_RANGE[3:]]]
    assert replayed(lambda x: x.astype(dtype), np.ones(8), OUT_OF_RANGE).tolist() == expected


def test_a_processor_that_reports_no_features(monkeypatch):
    def fail():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm.llvm, "get_host_cpu_features", fail)
    processor = llvm.Processor()
    monkeypatch.setattr(llvm, "host", lambda: processor)
    f, x = lambda x: np.sum(np.exp(x) * x), np.linspace(0, 1, 50)
    assert_same(compiled(f)(x), f(x))


def test_blas_with_64_bit_integers(monkeypatch):
    """NumPy's wheels bring such a library."""
    files = list(Path(np.__file__).parents[1].glob("numpy.libs/libscipy_openblas64_*"))
    if not files:
        pytest.skip("this NumPy brings no OpenBLAS")
    library = ctypes.CDLL(str(files[0]))

    def routine(_, name):
        address = ctypes.cast(getattr(library, f"scipy_{name}_64_"), ctypes.c_void_p).value
        return address, b"void (int64_t *, ...)"

    monkeypatch.setattr(blas, "_routine", routine)
    monkeypatch.setattr(linalg, "_LARGE", 8)
    monkeypatch.setattr(products, "_suits_blas", lambda a, b: True)
    a = np.random.default_rng(0).normal(size=(70, 70))

    def f(a):
        square = a @ a.T + np.eye(70)
        factor = np.linalg.cholesky(square)
        solved = solve_triangular(factor, a, lower=True)
        return np.linalg.solve(a, a[0]), factor, solved, tuple(np.linalg.slogdet(a))

    jitted = compiled(f)
    assert_same(jitted(a), f(a), slack=1000)
    assert sum("LAPACK" in call.name for call in calls_of(jitted.jitted)) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_compiled_code_does_not_keep_its_compiler(tmp_path):
    script = """
        import mmap
        from pathlib import Path
        from autodiff.compiler.kernels import llvm

        def own_bytes():
            _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
            return (resident - shared) * mmap.PAGESIZE

        for i in range(201):
            llvm.host().compile([f"define i32 @entry() {{\\nret i32 {i}\\n}}"])
            before = before if i else own_bytes()
        print((own_bytes() - before) // 200)
    """
    assert int(run_script(tmp_path, script)) < 300_000
