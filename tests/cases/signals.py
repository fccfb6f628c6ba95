"""scipy.signal."""

import numpy as np
from scipy import signal

from tests.cases import Case, Input, positive, real

SIGNAL = real(16)
SECTIONS = signal.butter(3, 0.3, output="sos")
TIMES = np.linspace(0, 1, 5)
CUTOFF = Input((), 0.2, 0.4)


def stable(*shape):
    return Input(shape, -0.3, 0.3, lambda a: a + np.eye(1, shape[-1])[0])


def case(name, function, *inputs, float32=False, **options):
    return Case(f"scipy.signal.{name}", function, *inputs, float32=float32, **options)


def of_signal(name, *args, **kwargs):
    function = getattr(signal, name)
    return case(name, lambda x: function(x, *args, **kwargs), SIGNAL)


def with_unit_lead(free):
    return np.insert(free, 3, 1.0, axis=1)


CASES = [
    case("lfilter", signal.lfilter, real(2), stable(3), real(2, 6), complex=True, float32=True),
    case(
        "lfilter state",
        lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi),
        real(4),
        stable(2),
        real(2, 2),
        real(3, 2),
    ),
    case("lfilter_zi", signal.lfilter_zi, real(3), stable(3)),
    case(
        "sosfilt",
        lambda free, x, zi: signal.sosfilt(with_unit_lead(free), x, zi=zi),
        real(2, 5, low=-0.4, high=0.4),
        real(6),
        real(2, 2),
    ),
    case("filtfilt", signal.filtfilt, real(2), stable(2), real(8)),
    case("sosfiltfilt", lambda x: signal.sosfiltfilt(SECTIONS, x), SIGNAL),
    case("convolve", lambda x, w: signal.convolve(x, w, "same"), real(5), real(4), complex=True),
    case("convolve fft", lambda x, w: signal.convolve(x, w, method="fft"), real(5), real(3)),
    case(
        "correlate",
        lambda x, w: [signal.correlate(x, w, mode) for mode in ("full", "same", "valid")],
        real(2, 2),
        real(4, 3),
        complex=True,
    ),
    case("fftconvolve", lambda x, w: signal.fftconvolve(x, w, "same"), real(3, 4), real(2, 2)),
    case("oaconvolve", signal.oaconvolve, real(40), real(3)),
    case(
        "convolve2d", lambda x, w: signal.convolve2d(x, w, "same", "symm"), real(3, 4), real(2, 3)
    ),
    case(
        "correlate2d",
        lambda x, w: [signal.correlate2d(x, w, mode, "wrap") for mode in ("full", "same", "valid")],
        real(3, 4),
        real(2, 3),
        complex=True,
    ),
    case("deconvolve", signal.deconvolve, real(5), stable(2)),
    case("upfirdn", lambda h, x: signal.upfirdn(h, x, 3, 2, mode="line"), real(5), real(2, 4)),
    of_signal("resample", 11),
    of_signal("resample_poly", 2, 3),
    of_signal("decimate", 2, n=2),
    of_signal("hilbert"),
    of_signal("savgol_filter", 5, 2),
    of_signal("detrend"),
    of_signal("medfilt", 3),
    case("medfilt2d", signal.medfilt2d, real(3, 4)),
    of_signal("wiener", 3, 0.01),
    of_signal("periodogram"),
    of_signal("welch", nperseg=8),
    of_signal("spectrogram", nperseg=8),
    of_signal("stft", nperseg=8),
    case("istft", lambda z: signal.istft(z)[1], real(3, 4), complex=True),
    case("csd", lambda x, y: signal.csd(x, y, nperseg=8), SIGNAL, SIGNAL),
    case("coherence", lambda x, y: signal.coherence(x, y, nperseg=8), SIGNAL, SIGNAL),
    case("lombscargle", signal.lombscargle, real(6), real(6), positive(3)),
    case("czt", signal.czt, real(5)),
    case("freqz", lambda b, a: signal.freqz(b, a, 4), real(3), stable(2)),
    case("sosfreqz", lambda free: signal.sosfreqz(with_unit_lead(free / 5), 4), real(2, 5)),
    case("freqs", lambda b, a: signal.freqs(b, a, TIMES), real(2), positive(3)),
    case("group_delay", lambda b, a: signal.group_delay((b, a), 4), stable(3), stable(2)),
    case("butter", lambda cutoff: signal.butter(3, cutoff), CUTOFF),
    case("butter band sos", lambda f: signal.butter(2, [f, 2 * f], "band", output="sos"), CUTOFF),
    case("cheby1", lambda ripple, f: signal.cheby1(2, ripple, f, "high"), positive(), CUTOFF),
    case("bessel", lambda cutoff: signal.bessel(2, cutoff), CUTOFF),
    case("iirnotch", signal.iirnotch, CUTOFF, Input((), 2, 5)),
    case("firwin", lambda cutoff: signal.firwin(5, cutoff), CUTOFF),
    case("bilinear", signal.bilinear, positive(2), positive(3)),
    case("tf2ss", signal.tf2ss, positive(2), positive(3)),
    case("zpk2tf", signal.zpk2tf, real(2), real(3), real()),
    case("cont2discrete", lambda b, a: signal.cont2discrete((b, a), 0.1)[:2], real(1), positive(3)),
    case("lsim", lambda a, u: signal.lsim(([1.0], a), u, TIMES)[1], positive(3), real(5)),
    case("step", lambda a: signal.step(([1.0], a), T=TIMES)[1], positive(3)),
    case("impulse", lambda a: signal.impulse(signal.lti([1.0], a), T=TIMES)[1], positive(3)),
    case("dlsim", lambda a, u: signal.dlsim(([1.0], a, 0.1), u)[1], stable(3), real(4)),
    case("bode", lambda a: signal.bode(signal.TransferFunction([1.0], a), 1 + TIMES), positive(3)),
    case(
        "find_peaks",
        lambda x: signal.find_peaks(x, height=-9, distance=2, width=0),
        SIGNAL,
        compiles=False,
    ),
    case("chirp", lambda f: signal.chirp(TIMES, f[0], 1.0, f[1]), positive(2)),
    case("gausspulse", lambda f: signal.gausspulse(TIMES, f), positive()),
    case("windows.gaussian", lambda width: signal.windows.gaussian(5, width), positive()),
    case("windows.kaiser", lambda beta: signal.windows.kaiser(5, beta), positive()),
]
