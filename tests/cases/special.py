"""scipy.special."""

from functools import partial

import numpy as np
from scipy import special

from tests.cases import Case, positive, real, unit

DEGREES = np.array([0, 1, 4])
R, P, U = real(3), positive(3), unit(3)
ABOVE_ONE, LARGE = real(3, low=1.3, high=4), real(3, low=20, high=60)


def case(name, *inputs, fixed=(), note="", **options):
    """`fixed` are constant leading arguments."""
    function = partial(getattr(special, name), *fixed)
    return Case(f"scipy.special.{name} {note}".strip(), function, *inputs, **options)


def each(names, *inputs, **options):
    return [case(name, *inputs, **options) for name in names.split()]


def called(name, function, *inputs, **options):
    return Case(f"scipy.special.{name}", function, *inputs, **options)


CASES = [
    *each("gamma loggamma psi", P, complex=True),
    case("rgamma", R, complex=True),
    *each("gammaln entr k0 k1 k0e k1e y0 y1 ker kei kerp keip ellipkm1", P),
    called("gammasgn", lambda x: x * special.gammasgn(x), P),
    called("round", lambda x: x * special.round(x), U),
    *each("beta betaln poch rel_entr kl_div agm powm1 gammainc gammaincc", P, P),
    case("betaln", real(3, low=2e3, high=4e3), P, note="large", float32=False),
    case("binom", ABOVE_ONE, P),
    case("zeta", ABOVE_ONE, P, note="Hurwitz"),
    case("zeta", real(3, low=-3, high=0.7)),
    case("zetac", ABOVE_ONE),
    case("polygamma", P, fixed=[DEGREES], float32=False),
    called("multigammaln", lambda a: special.multigammaln(a, 3), ABOVE_ONE, float32=False),
    case("factorial", P),
    *each("comb perm", real(3, low=3, high=6), P),
    *each("erf erfc erfi erfcx dawsn wofz ndtr log_ndtr fresnel airy", R, complex=True),
    *each("erfcx dawsn wofz", LARGE, note="far out"),
    *each("erfinv erfcinv ndtri logit ellipk ellipe", U),
    case("ndtri_exp", real(3, low=-3, high=-0.3)),
    case("owens_t", R, R),
    case("voigt_profile", R, P, P),
    *each("expit log_expit softplus exprel exp10 exp2 expm1 cosm1 sinc", R),
    *each("log1p cbrt", P),
    *each("sindg cosdg tandg cotdg", LARGE),
    case("radian", R, R, R),
    *each("xlogy xlog1py", R, P, complex=True),
    *each("huber pseudo_huber boxcox boxcox1p", P, R),
    *each("inv_boxcox inv_boxcox1p", U, real(3, low=-0.8, high=0.8)),
    *each("lambertw wrightomega exp1 expi spence sici shichi", P, complex=True),
    called("diric", lambda x: special.diric(4 * x, 4), R),
    *each("gammaincinv gammainccinv chdtri stdtrit", ABOVE_ONE, U),
    *each("betainc betaincc betaincinv betainccinv fdtri gdtrix", ABOVE_ONE, ABOVE_ONE, U),
    called("gammainc at zero", lambda a: special.gammainc(a, [0.0, 0.5, 2.0]), ABOVE_ONE),
    case("stdtr", P, R),
    *each("chdtr chdtrc", P, P),
    *each("gdtr gdtrc fdtr fdtrc", P, P, P),
    *each("gdtria nrdtrimn", U, P, P),
    case("nrdtrisd", U, real(3, low=0.6, high=0.9), ABOVE_ONE),
    *each("pdtr pdtrc pdtri", U, fixed=[DEGREES]),
    *each("bdtr bdtrc bdtri nbdtr nbdtrc nbdtri", U, fixed=[DEGREES, 6]),
    *each("j0 j1 i0 i1 i0e i1e ber bei berp beip", R),
    *each("iv ive kv kve jv jve yv yve hankel1 hankel2e", R, P, note="by order"),
    *each("jv jve yv yve iv ive kv kve", P, fixed=[1.5], complex=True),
    *each("hankel1 hankel2 hankel1e hankel2e", P, fixed=[1.5], complex=True),
    *each("jvp yvp ivp kvp h1vp h2vp struve modstruve pbdv", P, fixed=[1.5], float32=False),
    *each("kn yn expn", P, fixed=[DEGREES]),
    *each("spherical_jn spherical_yn spherical_in spherical_kn", P, fixed=[DEGREES], complex=True),
    called("spherical_jn derivative", lambda x: special.spherical_jn(2, x, derivative=True), R),
    *each("ellipkinc ellipeinc ellipj", real(3, low=-5, high=5), U),
    case("elliprc", P, P),
    *each("elliprd elliprf elliprg", P, P, P),
    case("elliprj", P, P, P, P),
    case("hyp0f1", R, fixed=[1.5], complex=True),
    case("hyp1f1", R, fixed=[0.5, 1.5], complex=True),
    case("hyp2f1", real(3, high=0.5), fixed=[0.5, 1.25, 2.5], complex=True),
    case("hyp0f1", P, R, note="by its parameter"),
    case("hyp1f1", R, P, R, note="by its parameters"),
    case("hyp2f1", real(), real(), P, real(3, high=0.5), note="by its parameters"),
    case("hyperu", positive(), unit(), P, note="by its parameters", rtol=1e-6),
    *each("wright_bessel log_wright_bessel", P, fixed=[0.5, 1.25]),
    *each("eval_legendre eval_chebyt eval_chebyu eval_laguerre", U, fixed=[DEGREES], complex=True),
    *each("eval_chebyc eval_chebys eval_hermite eval_hermitenorm", R, fixed=[DEGREES]),
    *each("eval_sh_legendre eval_sh_chebyt eval_sh_chebyu", U, fixed=[DEGREES]),
    *each("eval_genlaguerre eval_gegenbauer", R, fixed=[DEGREES, 0.75]),
    *each("eval_jacobi eval_sh_jacobi", U, fixed=[DEGREES, 1.5, 0.75]),
    called("assoc_laguerre", lambda x: special.assoc_laguerre(x, 3, 0.5), R),
    case("lpmv", U, fixed=[np.array([0, -1, 2]), 3]),
    case("legendre_p", R, fixed=[DEGREES], float32=False),
    called("legendre_p_all", lambda x: special.legendre_p_all(3, x, diff_n=2), R, float32=False),
    case("sph_legendre_p", R, fixed=[3, np.array([0, -1, 3])], float32=False),
    case("sph_harm_y", R, R, fixed=[3, np.array([0, -1, 3])], float32=False),
    case("sph_harm_y_all", R, R, fixed=[2, 2], float32=False),
    case("logsumexp", real(2, 3), complex=True),
    called(
        "logsumexp weights",
        lambda a, b: special.logsumexp(a, axis=1, b=b, keepdims=True, return_sign=True),
        real(2, 3),
        real(3, low=-3, high=-1),
    ),
    case("softmax", real(2, 3)),
    called("log_softmax", lambda x: special.log_softmax(x, axis=1), real(2, 3)),
]
