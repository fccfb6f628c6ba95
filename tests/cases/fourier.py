"""Fourier, cosine and sine transforms."""

import numpy as np

from tests.cases import Case, real

M, CUBE = real(3, 4), real(2, 3, 4)


def one_axis(transform):
    return lambda x: (transform(x), transform(x, 5, 0, "ortho"), transform(x, 3, norm="forward"))


def many_axes(transform):
    return lambda x: (transform(x), transform(x, (3, 3), (2, 0), norm="ortho"))


def takes_complex(name):
    return not name.startswith(("rfft", "ihfft"))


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
]
