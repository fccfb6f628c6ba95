"""Filter design, linear systems and morphology, which are differentiated by following SciPy."""

from functools import partial

import numpy as np
from scipy import (
    fft,
    fftpack,
    ndimage,
    signal,
)

from tests.cases import Case, invertible, positive, real, unit
from tests.releases import in_this_release

GRID = np.linspace(0, 1, 6)
double = partial(Case, float32=False)
PEAKS = np.array([0.0, 4, 1, 7, -1])


def periodic(name, *options):
    return double(f"scipy.fftpack.{name}", lambda x: getattr(fftpack, name)(x, *options), real(6))


CASES = [
    double("scipy.fftpack.fftshift", lambda x: fftpack.fftshift(x), real(6)),
    double("scipy.fftpack.ifftshift", lambda x: fftpack.ifftshift(x), real(6)),
    double("scipy.fftpack.fftfreq", lambda s: fftpack.fftfreq(4, s), positive()),
    double("scipy.fftpack.rfftfreq", lambda s: fftpack.rfftfreq(4, s), positive()),
    double("scipy.fft.fftfreq", lambda s: fft.fftfreq(4, s), positive()),
    double("scipy.fft.rfftfreq", lambda s: fft.rfftfreq(4, s), positive()),
    double("scipy.fft.fhtoffset", lambda s, t: fft.fhtoffset(t, s), positive(), unit()),
    double("scipy.signal.CZT", lambda x: signal.CZT(6)(x), real(6)),
    double(
        "scipy.signal.ShortTimeFFT",
        lambda w: signal.ShortTimeFFT(np.hanning(6), 3, 1.0).stft(w),
        real(24),
    ),
    double(
        "scipy.signal.TransferFunction",
        lambda s, t: signal.TransferFunction([s], [1, t, s]).poles,
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.ZerosPolesGain",
        lambda s, t: signal.ZerosPolesGain([-t], [-s, -3], s).to_tf().den,
        positive(),
        unit(),
    ),
    double("scipy.signal.ZoomFFT", lambda x: signal.ZoomFFT(6, 0.5)(x), real(6)),
    double(
        "scipy.signal.abcd_normalize",
        lambda a, b: signal.abcd_normalize(a, b, b),
        invertible(3, 3),
        real(3, 3),
    ),
    double(
        "scipy.signal.bilinear_zpk",
        lambda s, t: signal.bilinear_zpk([-t], [-s, -3], s, 10.0),
        positive(),
        unit(),
    ),
    double("scipy.signal.buttord", lambda t: signal.buttord(0.2 * t, 0.5, 1, 30)[1], unit()),
    double("scipy.signal.cheb1ap", lambda s: signal.cheb1ap(3, s), positive()),
    double("scipy.signal.cheb2ap", lambda s: signal.cheb2ap(3, 20 * s), positive()),
    double("scipy.signal.cheby2", lambda s, t: signal.cheby2(2, 20 * s, t), positive(), unit()),
    double("scipy.signal.cspline1d", lambda w: signal.cspline1d(w), real(24)),
    double("scipy.signal.czt_points", lambda s: signal.czt_points(4, s), positive()),
    double(
        "scipy.signal.dbode",
        lambda s, t: signal.dbode(([s], [1, -t], 0.1), w=GRID + 0.1),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.dfreqresp",
        lambda s, t: signal.dfreqresp(([s], [1, -t], 0.1), w=GRID),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.dimpulse",
        lambda s, t: signal.dimpulse(([s], [1, -t], 0.1), n=4),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.dlti", lambda s, t: signal.dlti([s], [1, -t]).step(n=4), positive(), unit()
    ),
    double(
        "scipy.signal.dstep",
        lambda s, t: signal.dstep(([s], [1, -t], 0.1), n=4),
        positive(),
        unit(),
    ),
    double("scipy.signal.ellip", lambda t: signal.ellip(2, 1, 40, t), unit()),
    double("scipy.signal.envelope", lambda w: signal.envelope(w), real(24)),
    double(
        "scipy.signal.firwin2",
        lambda s, t: signal.firwin2(5, [0, 0.5, 1], [s, t, 0]),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.freqresp",
        lambda s, t: signal.freqresp(([s], [1, t, 1]), w=GRID),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.freqs_zpk",
        lambda s, t: signal.freqs_zpk([-t], [-s], s, worN=GRID),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.freqz_zpk",
        lambda s, t: signal.freqz_zpk([t], [0.5 * t], s, 4),
        positive(),
        unit(),
    ),
    double("scipy.signal.gauss_spline", lambda x: signal.gauss_spline(x, 3), real(6)),
    double("scipy.signal.get_window", lambda s: signal.get_window(("gaussian", s), 5), positive()),
    double("scipy.signal.hilbert2", lambda z: signal.hilbert2(z), real(5, 6)),
    double("scipy.signal.iircomb", lambda s: signal.iircomb(0.5, s + 3), positive()),
    double("scipy.signal.iirdesign", lambda t: signal.iirdesign(0.2 * t, 0.6, 1, 20), unit()),
    double("scipy.signal.iirfilter", lambda t: signal.iirfilter(2, [0.5 * t, 0.7]), unit()),
    double("scipy.signal.iirpeak", lambda s, t: signal.iirpeak(t, s + 2), positive(), unit()),
    double(
        "scipy.signal.invres", lambda s, v: signal.invres(v, [-s, -4, -5], []), positive(), real(3)
    ),
    double(
        "scipy.signal.invresz",
        lambda t, v: signal.invresz(v, [-t, 0.95, 0.98], []),
        unit(),
        real(3),
    ),
    double("scipy.signal.kaiser_atten", lambda t: signal.kaiser_atten(9, t), unit()),
    double("scipy.signal.kaiser_beta", lambda s: signal.kaiser_beta(30 + s), positive()),
    double(
        "scipy.signal.lfiltic",
        lambda s, t, v: signal.lfiltic(v, [1, t, 0.1], [s, 1]),
        positive(),
        unit(),
        real(3),
    ),
    double("scipy.signal.lp2bp", lambda s, t: signal.lp2bp([s], [1, t], s, t), positive(), unit()),
    double(
        "scipy.signal.lp2bp_zpk",
        lambda s, t: signal.lp2bp_zpk([], [-t], 1, s, t),
        positive(),
        unit(),
    ),
    double("scipy.signal.lp2bs", lambda s, t: signal.lp2bs([s], [1, t], s, t), positive(), unit()),
    double(
        "scipy.signal.lp2bs_zpk",
        lambda s, t: signal.lp2bs_zpk([], [-t], 1, s, t),
        positive(),
        unit(),
    ),
    double("scipy.signal.lp2hp", lambda s, t: signal.lp2hp([s], [1, t], s), positive(), unit()),
    double(
        "scipy.signal.lp2hp_zpk", lambda s, t: signal.lp2hp_zpk([], [-t], 1, s), positive(), unit()
    ),
    double("scipy.signal.lp2lp", lambda s, t: signal.lp2lp([s], [1, t], s), positive(), unit()),
    double(
        "scipy.signal.lp2lp_zpk", lambda s, t: signal.lp2lp_zpk([], [-t], 1, s), positive(), unit()
    ),
    double(
        "scipy.signal.lti", lambda s, t: signal.lti([s], [1, t, 1]).step(T=GRID), positive(), unit()
    ),
    double(
        "scipy.signal.minimum_phase",
        lambda t: signal.minimum_phase(np.r_[t, 4, t], n_fft=16),
        unit(),
    ),
    double("scipy.signal.normalize", lambda p, v: signal.normalize(v, p), positive(6), real(3)),
    double(
        "scipy.signal.order_filter",
        lambda z: signal.order_filter(z, np.ones((3, 3)), 2),
        real(5, 6),
    ),
    double(
        "scipy.signal.place_poles",
        lambda b, s: signal.place_poles(b, np.ones((3, 1)), [-s, -3, -4]).gain_matrix,
        real(3, 3),
        positive(),
    ),
    double("scipy.signal.qspline1d", lambda w: signal.qspline1d(w), real(24)),
    double("scipy.signal.savgol_coeffs", lambda s: signal.savgol_coeffs(5, 2, 1, s), positive()),
    double("scipy.signal.sawtooth", lambda t, x: signal.sawtooth(x, t), unit(), real(6)),
    double(
        "scipy.signal.sos2tf",
        lambda s, t: signal.sos2tf([[s, t, 1, 1, t, 0.1]]),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.sos2zpk",
        lambda s, t: signal.sos2zpk([[s, t, 1, 1, t, 0.9]]),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.sosfilt_zi",
        lambda s, t: signal.sosfilt_zi([[s, t, 1, 1, t, 0.1]]),
        positive(),
        unit(),
    ),
    double("scipy.signal.square", lambda s, x: signal.square(x) * s, positive(), real(6)),
    double(
        "scipy.signal.ss2tf",
        lambda a, b, s: signal.ss2tf(b, a[:, :1], a[:1], s),
        invertible(3, 3),
        real(3, 3),
        positive(),
    ),
    double(
        "scipy.signal.ss2zpk",
        lambda a, b, s: signal.ss2zpk(b, a[:, :1], a[:1], s),
        invertible(3, 3),
        real(3, 3),
        positive(),
    ),
    double("scipy.signal.sweep_poly", lambda v, x: signal.sweep_poly(x, v), real(3), real(6)),
    double(
        "scipy.signal.tf2sos", lambda s, t: signal.tf2sos([s, 1], [1, 5, t]), positive(), unit()
    ),
    double(
        "scipy.signal.tf2zpk", lambda s, t: signal.tf2zpk([s, 1], [1, 5, t]), positive(), unit()
    ),
    double("scipy.signal.unique_roots", lambda v: signal.unique_roots(v)[0], real(3)),
    double(
        "scipy.signal.vectorstrength", lambda s, x: signal.vectorstrength(x, s), positive(), real(6)
    ),
    double("scipy.signal.zoom_fft", lambda t, x: signal.zoom_fft(x, t), unit(), real(6)),
    double(
        "scipy.signal.zpk2sos",
        lambda s, t: signal.zpk2sos([-t], [0.5 * t, 0.7], s),
        positive(),
        unit(),
    ),
    double(
        "scipy.signal.zpk2ss",
        lambda s, t: signal.zpk2ss([-t], [0.5 * t, 0.7], s),
        positive(),
        unit(),
    ),
    double("scipy.ndimage.black_tophat", lambda z: ndimage.black_tophat(z, 2), real(5, 6)),
    double("scipy.ndimage.extrema", lambda z: ndimage.extrema(z)[:2], real(5, 6)),
    double(
        "scipy.ndimage.generic_gradient_magnitude",
        lambda z: ndimage.generic_gradient_magnitude(z, ndimage.sobel),
        real(5, 6),
    ),
    double(
        "scipy.ndimage.generic_laplace",
        lambda z: ndimage.generic_laplace(z, ndimage.sobel),
        real(5, 6),
    ),
    double("scipy.ndimage.grey_closing", lambda z: ndimage.grey_closing(z, 2), real(5, 6)),
    double(
        "scipy.ndimage.labeled_comprehension",
        lambda x: ndimage.labeled_comprehension(x, GRID > 0.5, [1], np.sum, float, 0),
        real(6),
    ),
    double(
        "scipy.ndimage.maximum", lambda x: ndimage.maximum(x, [1, 1, 2, 2, 2, 0], [1, 2]), real(6)
    ),
    double(
        "scipy.ndimage.median", lambda x: ndimage.median(x, [1, 1, 2, 2, 2, 0], [1, 2]), real(6)
    ),
    double("scipy.ndimage.minimum", lambda z: ndimage.minimum(z), real(5, 6)),
    double(
        "scipy.ndimage.morphological_gradient",
        lambda z: ndimage.morphological_gradient(z, 2),
        real(5, 6),
    ),
    double(
        "scipy.ndimage.morphological_laplace",
        lambda z: ndimage.morphological_laplace(z, 2),
        real(5, 6),
    ),
    double(
        "scipy.ndimage.standard_deviation",
        lambda x: ndimage.standard_deviation(x, [1, 1, 2, 2, 2, 0], [1, 2]),
        real(6),
    ),
    double("scipy.ndimage.sum", lambda x: ndimage.sum(x, [1, 1, 2, 2, 2, 0], [1, 2]), real(6)),
    double(
        "scipy.ndimage.vectorized_filter",
        lambda x: ndimage.vectorized_filter(x, np.std, size=3),
        real(6),
    ),
    double("scipy.ndimage.white_tophat", lambda z: ndimage.white_tophat(z, 2), real(5, 6)),
    *(periodic(name) for name in ("diff", "hilbert", "ihilbert")),
    *(periodic(name, 0.5) for name in ("tilbert", "itilbert", "shift")),
    *(periodic(f"{kind}_diff", 0.2, 0.3) for kind in ("cc", "cs", "sc", "ss")),
    double("scipy.fftpack.diff even order", lambda x: fftpack.diff(x, 2, 3.0), real(5)),
    double(
        "scipy.signal.peak_prominences",
        lambda x: signal.peak_prominences(PEAKS + x / 9, [1, 3])[0],
        real(5),
    ),
    double(
        "scipy.signal.peak_widths", lambda x: signal.peak_widths(PEAKS + x / 9, [1, 3]), real(5)
    ),
    double("scipy.ndimage.generic_filter", lambda x: ndimage.generic_filter(x, np.std, 3), real(4)),
    double("scipy.ndimage.fourier_uniform", ndimage.fourier_uniform, real(2, 3), positive()),
]
CASES = in_this_release(CASES)
