"""Fourier, cosine and sine transforms."""

from functools import partial

import numpy as np
from scipy import fft, fftpack

from tests.cases import Case, real

M, CUBE = real(3, 4), real(2, 3, 4)


def one_axis(transform):
    return lambda x: (transform(x), transform(x, 5, 0, "ortho"), transform(x, 3, norm="forward"))


def many_axes(transform):
    return lambda x: (transform(x), transform(x, (3, 3), (2, 0), norm="ortho"))


def takes_complex(name):
    return not name.startswith(("rfft", "ihfft"))


def each_type(transform, **options):
    return lambda x: [transform(x, kind, **options) for kind in (1, 2, 3, 4)]


def with_options(transform):
    return lambda x: transform(x, (3, 5), (0, -1))


CASES = [
    *(
        Case(f"np.fft.{name}", one_axis(getattr(np.fft, name)), M, complex=takes_complex(name))
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    ),
    *(
        Case(f"np.fft.{name}", many_axes(getattr(np.fft, name)), CUBE, complex=takes_complex(name))
        for name in ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn")
    ),
    Case("np.fft.fftshift", lambda x: (np.fft.fftshift(x), np.fft.fftshift(x, 0)), M),
    Case("np.fft.ifftshift", np.fft.ifftshift, M),
    Case("np.fft.fftfreq", lambda d: np.fft.fftfreq(5, d), real(low=1)),
    Case("np.fft.rfftfreq", lambda d: np.fft.rfftfreq(5, d), real(low=1)),
    *(
        Case(f"scipy.fft.{name}", partial(getattr(fft, name), n=5, axis=0, norm="forward"), M)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    ),
    *(
        Case(
            f"scipy.fft.{name}{suffix}",
            form(getattr(fft, name + suffix)),
            CUBE,
            complex=takes_complex(name),
            float32=False,
        )
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for suffix, form in (("2", lambda transform: transform), ("n", with_options))
    ),
    Case("scipy.fft.dct", each_type(fft.dct), M, complex=True),
    Case("scipy.fft.dct ortho", each_type(fft.dct, norm="ortho", n=5, axis=0), M),
    Case("scipy.fft.idct", each_type(fft.idct, orthogonalize=True), M),
    Case("scipy.fft.dst", each_type(fft.dst, norm="ortho", orthogonalize=False), M),
    Case("scipy.fft.idst", each_type(fft.idst, n=3, norm="ortho"), M),
    *(
        Case(f"scipy.fft.{name}", partial(getattr(fft, name), s=(2, 5)), CUBE)
        for name in ("dctn", "idctn", "dstn", "idstn")
    ),
    Case("scipy.fft.fftshift", fft.fftshift, M),
    Case("scipy.fft.ifftshift", lambda x: fft.ifftshift(x, axes=0), M),
    Case("scipy.fft.fht", lambda x: fft.fht(x, 0.3, 0.5, bias=0.1), real(6), float32=False),
    Case("scipy.fft.ifht", lambda x: fft.ifht(x, 0.3, 0.5), real(5), float32=False),
    *(
        Case(f"scipy.fftpack.{name}", getattr(fftpack, name), M, float32=False)
        for name in "fft ifft fft2 ifft2 fftn ifftn dct idct dst idst dctn idctn dstn idstn".split()  # noqa: SIM905
    ),
    Case("scipy.fftpack.rfft", lambda x: (fftpack.rfft(x), fftpack.rfft(x, 5, 0)), M),
    Case("scipy.fftpack.irfft", lambda x: (fftpack.irfft(x), fftpack.irfft(x, 5, 0)), M),
]
