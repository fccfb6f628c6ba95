"""scipy.stats: statistics of samples."""

from scipy import stats

from tests.cases import Case, positive, real

SAMPLE = positive(6)


def case(name, function, *inputs):
    return Case(f"scipy.stats.{name}", function, *inputs, float32=False)


CASES = [
    *[
        case(name, getattr(stats, name), SAMPLE)
        for name in ("zscore", "skew", "kurtosis", "gmean", "iqr", "median_abs_deviation")
    ],
    *[
        case(name, getattr(stats, name), SAMPLE, SAMPLE)
        for name in ("entropy", "wasserstein_distance")
    ],
    case("pearsonr", lambda x, y: tuple(stats.pearsonr(x, y)), SAMPLE, SAMPLE),
    case("linregress", lambda x, y: tuple(stats.linregress(x, y)), SAMPLE, SAMPLE),
    case("pmean", lambda x: stats.pmean(x, 1.5), SAMPLE),
    case("power_divergence", lambda x: stats.power_divergence(x, lambda_=0.5).statistic, SAMPLE),
    case("boxcox_llf", stats.boxcox_llf, real(), SAMPLE),
    case("yeojohnson", stats.yeojohnson, real(4), real()),
]
