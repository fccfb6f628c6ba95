"""The builtins, `math`, `cmath` and `statistics`."""

import cmath
import functools
import heapq
import itertools
import math
import statistics

from tests.cases import Case, positive, real, unit

ONE_ARGUMENT = """acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs
    gamma
    lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh modf""".split()  # noqa: SIM905
TWO_ARGUMENTS = ("atan2", "copysign", "fmod", "hypot", "log", "pow", "remainder")
COMPLEX = """acos acosh asin asinh atan atanh cos cosh exp log log10 phase polar sin sinh sqrt tan
    tanh""".split()  # noqa: SIM905
SUMMARIES = """fmean geometric_mean harmonic_mean mean median median_high median_low pstdev
    pvariance quantiles stdev variance""".split()  # noqa: SIM905


def case(name, function, *inputs, **options):
    """Python computes in double precision whatever it is given."""
    return Case(name, function, *inputs, float32=False, **options)


def by_truth(test):
    return lambda x: x * x if test(x) else x


def normal_distribution(x):
    normal = statistics.NormalDist(x[0], x[1])
    return normal.pdf(x[2]), normal.cdf(x[2]), normal.inv_cdf(x[2])


CASES = [
    *(case(f"math.{name}", getattr(math, name), unit()) for name in ONE_ARGUMENT),
    *(
        case(f"math.{name} of two", getattr(math, name), unit(), real(low=1.9, high=2.5))
        for name in TWO_ARGUMENTS
    ),
    case("math.acosh", math.acosh, real(low=1.5, high=3)),
    case("math.hypot of three", lambda x: math.hypot(*x), real(3)),
    case("math.dist", math.dist, real(3), real(3)),
    case("math.fsum", lambda x: math.fsum(x) * math.fsum(v * v for v in x), real(3)),
    case("math.prod", lambda x: math.prod(x, start=x[0]), real(3)),
    case("math.ldexp", lambda x: math.ldexp(x * x, 3), real()),
    case("math.frexp", lambda x: math.frexp(x)[0] * x, real(low=4.5, high=7.5)),
    case("math.nextafter", lambda x: math.nextafter(x, 9) * x, real()),
    *(
        case(f"math.{f.__name__}", lambda x, f=f: (f(x) + 1) * x * x, real(low=1.1, high=1.9))
        for f in (math.floor, math.ceil, math.trunc, math.ulp)
    ),
    *(
        case(f"{module.__name__}.{name}", by_truth(getattr(module, name)), real())
        for module in (math, cmath)
        for name in ("isfinite", "isinf", "isnan")
    ),
    case("math.isclose", by_truth(lambda x: math.isclose(x, 1, abs_tol=5)), real()),
    case("cmath.isclose", by_truth(lambda x: cmath.isclose(x, 1j, abs_tol=5)), real()),
    *(case(f"cmath.{name}", getattr(cmath, name), unit(), complex=True) for name in COMPLEX),
    case("cmath.log of two", cmath.log, unit(), real(low=2, high=3), complex=True),
    case("cmath.rect", cmath.rect, positive(), real()),
    Case("abs", lambda x: abs(x) * abs(x[0]), real(2), complex=True),
    case("float", lambda x: float(x) ** 3, real()),
    case("complex", lambda x, y: complex(x, y) * complex(x) * complex(imag=y), real(), real()),
    case("complex of complex", complex, real(), real(), complex=True),
    case("int", lambda x: int(x) * x * x, real(low=1.1, high=1.9)),
    case("round", lambda x: round(x) * x * x + round(x, 0), real(low=0.6, high=1.4)),
    Case("pow", pow, positive(2), real(2)),
    case("divmod", divmod, real(low=4.2, high=5.5), real(low=1.9, high=2.0)),
    Case("max", lambda x: max(x) * max(x[0], 0) * max(1.0, x[1], x[2]), real(3)),
    Case("min", lambda x: min(x) * min(x[0], 0) * min(x, key=abs), real(3, high=3)),
    Case("sum", lambda x: sum(x) * sum(row @ row for row in x), real(2, 2), complex=True),
    Case("sorted", lambda x: sorted(x, reverse=True), real(3)),
    Case("map", lambda x: list(map(abs, filter(None, x))), real(2)),
    Case("zip", lambda x: [i * a * b for i, (a, b) in enumerate(zip(x, reversed(x)))], real(3)),
    case("functools.reduce", lambda x: functools.reduce(math.hypot, x), real(3)),
    Case("itertools.accumulate", lambda x: list(itertools.accumulate(x * x)), real(3)),
    Case("heapq.nlargest", lambda x: heapq.nlargest(2, x), real(3)),
    *(case(f"statistics.{name}", getattr(statistics, name), positive(4)) for name in SUMMARIES),
    *(
        case(f"statistics.{f.__name__} about a centre", f, real(3), real())
        for f in (statistics.variance, statistics.pstdev)
    ),
    *(
        case(f"statistics.{f.__name__} weighted", lambda x, w, f=f: f(x, weights=w), *[unit(3)] * 2)
        for f in (statistics.fmean, statistics.harmonic_mean)
    ),
    *(
        case(f"statistics.{name}", getattr(statistics, name), real(4), real(4))
        for name in ("correlation", "covariance", "linear_regression")
    ),
    case("statistics.NormalDist", normal_distribution, unit(3)),
]
if hasattr(math, "sumprod"):
    CASES.append(case("math.sumprod", math.sumprod, real(3), real(3)))
if hasattr(math, "fma"):
    CASES.append(case("math.fma", math.fma, real(), real(), real()))
if hasattr(math, "fmax"):
    CASES.append(case("math.fmax", lambda x, y: math.fmax(x, y) / math.fmin(x, 3), real(), real()))
    CASES.append(
        case(
            "math.signbit",
            lambda x: x * (math.signbit(x) + 2 * math.isnormal(x) + 4 * math.issubnormal(x)),
            real(),
        )
    )
