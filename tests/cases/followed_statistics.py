"""Statistics and orthogonal polynomials, which are differentiated by following SciPy."""

from functools import partial

import numpy as np
from scipy import (
    special,
    stats,
)

from tests.cases import Case, invertible, positive, real, unit
from tests.releases import in_this_release

GRID = np.linspace(0, 1, 6)
double = partial(Case, float32=False)

CASES = [
    double("scipy.special.chebyt", lambda x: special.chebyt(3)(x), real(6)),
    double("scipy.special.chebyu", lambda x: special.chebyu(3)(x), real(6)),
    double("scipy.special.chndtr", lambda p, s: special.chndtr(p, 3, s), positive(6), positive()),
    double("scipy.special.digamma", lambda p: special.digamma(p), positive(6)),
    double("scipy.special.gegenbauer", lambda x: special.gegenbauer(3, 1.5)(x), real(6)),
    double("scipy.special.genlaguerre", lambda x: special.genlaguerre(3, 1.0)(x), real(6)),
    double("scipy.special.hermite", lambda x: special.hermite(3)(x), real(6)),
    double("scipy.special.hermitenorm", lambda x: special.hermitenorm(3)(x), real(6)),
    double("scipy.special.jacobi", lambda x: special.jacobi(3, 1, 2)(x), real(6)),
    double("scipy.special.jn", lambda x: special.jn(2, x), real(6)),
    double("scipy.special.laguerre", lambda x: special.laguerre(3)(x), real(6)),
    double("scipy.special.legendre", lambda x: special.legendre(3)(x), real(6)),
    double(
        "scipy.stats.Uniform",
        lambda s, u: stats.Uniform(a=-3 * s, b=s + 2).cdf(u),
        positive(),
        unit(6),
    ),
    double("scipy.stats.Logistic", lambda x: stats.Logistic().pdf(x), real(6)),
    double("scipy.stats.Binomial", lambda t: stats.Binomial(n=5, p=t).pmf(2), unit()),
    double("scipy.stats.bernoulli", lambda t: stats.bernoulli.logpmf([0, 1], t), unit()),
    double(
        "scipy.stats.betabinom", lambda s, t: stats.betabinom.logpmf(2, 5, s, t), positive(), unit()
    ),
    double("scipy.stats.chi", lambda p, s: stats.chi.cdf(p, s), positive(6), positive()),
    double("scipy.stats.chi2", lambda p, s: stats.chi2.logpdf(p, s), positive(6), positive()),
    double("scipy.stats.f", lambda p, s: stats.f.cdf(p, s, 3), positive(6), positive()),
    double("scipy.stats.geom", lambda t: stats.geom.pmf(3, t), unit()),
    double(
        "scipy.stats.gumbel_l",
        lambda s, t, u: stats.gumbel_l.ppf(u, t, s),
        positive(),
        unit(),
        unit(6),
    ),
    double(
        "scipy.stats.halfnorm",
        lambda p, s: stats.halfnorm.logpdf(p, scale=s),
        positive(6),
        positive(),
    ),
    double(
        "scipy.stats.invgamma",
        lambda p, s, t: stats.invgamma.logpdf(p, s, scale=t),
        positive(6),
        positive(),
        unit(),
    ),
    double(
        "scipy.stats.loguniform",
        lambda p, s, t: stats.loguniform.pdf(p, 0.1 * t, s + 3),
        positive(6),
        positive(),
        unit(),
    ),
    double("scipy.stats.lomax", lambda p, s: stats.lomax.sf(p, s), positive(6), positive()),
    double(
        "scipy.stats.maxwell", lambda p, s: stats.maxwell.pdf(p, scale=s), positive(6), positive()
    ),
    double("scipy.stats.nakagami", lambda p, s: stats.nakagami.pdf(p, s), positive(6), positive()),
    double(
        "scipy.stats.rayleigh", lambda p, s: stats.rayleigh.cdf(p, scale=s), positive(6), positive()
    ),
    double("scipy.stats.rice", lambda p, s: stats.rice.logpdf(p, s), positive(6), positive()),
    double("scipy.stats.triang", lambda t, u: stats.triang.pdf(u, t), unit(), unit(6)),
    double("scipy.stats.wald", lambda p: stats.wald.pdf(p), positive(6)),
    double("scipy.stats.skellam", lambda s, t: stats.skellam.pmf(1, s, t), positive(), unit()),
    double("scipy.stats.exponnorm", lambda s, x: stats.exponnorm.logpdf(x, s), positive(), real(6)),
    double("scipy.stats.fisk", lambda p, s: stats.fisk.cdf(p, s), positive(6), positive()),
    double(
        "scipy.stats.johnsonsu",
        lambda s, t, x: stats.johnsonsu.pdf(x, t, s),
        positive(),
        unit(),
        real(6),
    ),
    double(
        "scipy.stats.vonmises_fisher",
        lambda s, t: stats.vonmises_fisher.logpdf([0, 1.0], [np.cos(t), np.sin(t)], s),
        positive(),
        unit(),
    ),
    double(
        "scipy.stats.dirichlet_multinomial",
        lambda p: stats.dirichlet_multinomial.logpmf([1, 2], p[:2], 3),
        positive(6),
    ),
    double(
        "scipy.stats.binned_statistic",
        lambda x: stats.binned_statistic(GRID, x, "mean", 2).statistic,
        real(6),
    ),
    double("scipy.stats.chisquare", lambda p: stats.chisquare(p), positive(6)),
    double("scipy.stats.circmean", lambda x: stats.circmean(x), real(6)),
    double("scipy.stats.circstd", lambda x: stats.circstd(x), real(6)),
    double("scipy.stats.circvar", lambda x: stats.circvar(x), real(6)),
    double("scipy.stats.describe", lambda x: stats.describe(x), real(6)),
    double("scipy.stats.differential_entropy", lambda w: stats.differential_entropy(w), real(24)),
    double(
        "scipy.stats.energy_distance", lambda x, y: stats.energy_distance(x, y), real(6), real(6)
    ),
    double("scipy.stats.f_oneway", lambda x, y: stats.f_oneway(x, y), real(6), real(6)),
    double("scipy.stats.gstd", lambda p: stats.gstd(p), positive(6)),
    double("scipy.stats.gzscore", lambda p: stats.gzscore(p), positive(6)),
    double("scipy.stats.hmean", lambda p: stats.hmean(p), positive(6)),
    double("scipy.stats.jarque_bera", lambda w: stats.jarque_bera(w)[:], real(24)),
    double("scipy.stats.kstat", lambda x: stats.kstat(x, 3), real(6)),
    double("scipy.stats.levene", lambda x, y: stats.levene(x, y), real(6), real(6)),
    double("scipy.stats.bartlett", lambda x, y: stats.bartlett(x, y), real(6), real(6)),
    double("scipy.stats.lmoment", lambda w: stats.lmoment(w), real(24)),
    double("scipy.stats.mode", lambda x: stats.mode(x)[0], real(6)),
    double("scipy.stats.moment", lambda x: stats.moment(x, 3), real(6)),
    double("scipy.stats.normaltest", lambda w: stats.normaltest(w), real(24)),
    double("scipy.stats.quantile", lambda x: stats.quantile(x, 0.3), real(6)),
    double("scipy.stats.rankdata", lambda x: stats.rankdata(x) * x, real(6)),
    double("scipy.stats.scoreatpercentile", lambda x: stats.scoreatpercentile(x, 30), real(6)),
    double("scipy.stats.sem", lambda x: stats.sem(x), real(6)),
    double("scipy.stats.sigmaclip", lambda x: stats.sigmaclip(x), real(6)),
    double(
        "scipy.stats.spearmanr",
        lambda s, x, y: stats.spearmanr(x, y)[0] * s,
        positive(),
        real(6),
        real(6),
    ),
    double(
        "scipy.stats.kendalltau",
        lambda s, x, y: stats.kendalltau(x, y)[0] * s,
        positive(),
        real(6),
        real(6),
    ),
    double("scipy.stats.theilslopes", lambda x, y: stats.theilslopes(x, y)[:], real(6), real(6)),
    double("scipy.stats.tmean", lambda x: stats.tmean(x, (-1.5, 1.5)), real(6)),
    double("scipy.stats.trim_mean", lambda x: stats.trim_mean(x, 0.2), real(6)),
    double("scipy.stats.tstd", lambda x: stats.tstd(x), real(6)),
    double("scipy.stats.ttest_1samp", lambda t, x: stats.ttest_1samp(x, t)[:], unit(), real(6)),
    double(
        "scipy.stats.ttest_ind",
        lambda x, y: stats.ttest_ind(x, y, equal_var=False)[:],
        real(6),
        real(6),
    ),
    double("scipy.stats.ttest_rel", lambda x, y: stats.ttest_rel(x, y)[:], real(6), real(6)),
    double("scipy.stats.variation", lambda p: stats.variation(p), positive(6)),
    double("scipy.stats.zmap", lambda x, y: stats.zmap(x, y), real(6), real(6)),
    double("scipy.stats.chi2_contingency", lambda p: stats.chi2_contingency(p)[:2], positive(2, 3)),
    double("scipy.stats.probplot", lambda x: stats.probplot(x), real(6)),
    double("scipy.stats.combine_pvalues", lambda u: stats.combine_pvalues(u)[:], unit(6)),
    double("scipy.stats.yeojohnson_llf", lambda t, x: stats.yeojohnson_llf(t, x), unit(), real(6)),
    double(
        "scipy.stats.mannwhitneyu",
        lambda s, x, y: stats.mannwhitneyu(x, y)[0] * s,
        positive(),
        real(6),
        real(6),
    ),
    double("scipy.stats.wilcoxon", lambda s, x: stats.wilcoxon(x)[0] * s, positive(), real(6)),
    double(
        "scipy.stats.kruskal",
        lambda s, x, y: stats.kruskal(x, y)[0] * s,
        positive(),
        real(6),
        real(6),
    ),
    double(
        "scipy.stats.percentileofscore",
        lambda s, t, x: stats.percentileofscore(x, t) * s,
        positive(),
        unit(),
        real(6),
    ),
    double("scipy.stats.skewtest", lambda w: stats.skewtest(w), real(24)),
    double("scipy.stats.kurtosistest", lambda w: stats.kurtosistest(w), real(24)),
    double(
        "scipy.stats.ttest_ind_from_stats",
        lambda s, t: stats.ttest_ind_from_stats(t, s, 5, 0, 1, 6),
        positive(),
        unit(),
    ),
    double("scipy.stats.tvar", lambda x: stats.tvar(x), real(6)),
    double("scipy.stats.trimboth", lambda x: stats.trimboth(x, 0.2), real(6)),
    double(
        "scipy.stats.binned_statistic_2d",
        lambda x: stats.binned_statistic_2d(GRID, GRID, x, bins=1)[0],
        real(6),
    ),
    double(
        "scipy.stats.directional_stats",
        lambda m: stats.directional_stats(m).mean_direction,
        real(4, 3),
    ),
    double(
        "scipy.stats.false_discovery_control", lambda u: stats.false_discovery_control(u), unit(6)
    ),
    double("scipy.stats.pointbiserialr", lambda x: stats.pointbiserialr(GRID > 0.5, x)[:], real(6)),
    double("scipy.stats.ecdf", lambda x: stats.ecdf(x).cdf.quantiles, real(6)),
    double(
        "scipy.stats.bootstrap",
        lambda x: (
            stats.bootstrap((x,), np.mean, n_resamples=9, rng=1, method="percentile").standard_error
        ),
        real(6),
    ),
    double(
        "scipy.stats.Covariance",
        lambda a, v: stats.Covariance.from_cholesky(np.tril(a)).whiten(v),
        invertible(3, 3),
        real(3),
    ),
    double("scipy.stats.bayes_mvs", lambda x: stats.bayes_mvs(x)[0][0], real(6)),
    double("scipy.stats.binomtest", lambda t: stats.binomtest(2, 5, t).pvalue, unit()),
    double("scipy.stats.kstest", lambda x: stats.kstest(x, "norm").statistic, real(4)),
]
CASES = in_this_release(CASES)
