"""scipy.ndimage."""

import numpy as np
from scipy import ndimage

from tests.cases import Case, Input, real

IMAGE = real(4, 5)
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 1]], bool)
LABELS = np.arange(20).reshape(4, 5) % 3


def case(name, function, *inputs, **options):
    return Case(f"scipy.ndimage.{name}", function, *(inputs or [IMAGE]), **options)


def of_image(name, *args, **kwargs):
    function = getattr(ndimage, name)
    return case(name, lambda x: function(x, *args, **kwargs), float32=False)


CASES = [
    case(
        "convolve",
        lambda x, w, fill: ndimage.convolve(x, w, mode="constant", cval=fill, origin=(0, -1)),
        IMAGE,
        real(3, 4),
        real(),
        complex=True,
    ),
    case("correlate", lambda x, w: ndimage.correlate(x, w), IMAGE, real(2, 3), complex=True),
    case("convolve1d", lambda x, w: ndimage.convolve1d(x, w, 0, mode="wrap"), IMAGE, real(10)),
    case(
        "correlate1d",
        lambda x, w: ndimage.correlate1d(x, w, mode="mirror", origin=1),
        IMAGE,
        real(4),
    ),
    case(
        "gaussian_filter",
        lambda x, sigma: ndimage.gaussian_filter(x, sigma, mode="nearest", radius=2),
        IMAGE,
        Input((), 0.7, 1.2),
    ),
    of_image("gaussian_filter1d", 1.3, order=1),
    of_image("gaussian_laplace", 0.4),
    of_image("gaussian_gradient_magnitude", 0.4),
    of_image("uniform_filter", (2, 3)),
    of_image("uniform_filter1d", 4, axis=0, mode="constant"),
    of_image("laplace"),
    of_image("sobel", 0),
    of_image("prewitt"),
    of_image("minimum_filter", 2),
    of_image("maximum_filter", footprint=CROSS, mode="nearest"),
    of_image("minimum_filter1d", 3, 0),
    of_image("maximum_filter1d", 2, origin=-1),
    of_image("median_filter", (2, 3)),
    of_image("rank_filter", -2, 3, axes=(1,)),
    of_image("percentile_filter", 30, 3),
    case("grey_erosion", lambda x: ndimage.grey_erosion(x, structure=CROSS / 64)),
    of_image("grey_dilation", (2, 3)),
    of_image("grey_opening", 2),
    case("center_of_mass", ndimage.center_of_mass, Input((4, 5), 1, 2)),
    of_image("sum_labels", LABELS, [1, 2]),
    of_image("mean", LABELS, [1, 2]),
    of_image("variance", LABELS, [1, 2]),
    of_image("spline_filter", mode="reflect"),
    case("spline_filter1d", lambda x: ndimage.spline_filter1d(x, 4), real(45), float32=False),
    *(
        case(
            f"map_coordinates {mode}",
            lambda x, at, mode=mode, order=order: ndimage.map_coordinates(
                x, at, order=order, mode=mode, cval=0.5
            ),
            IMAGE,
            Input((2, 5), -1.5, 5.5),
            float32=False,
        )
        for mode, order in [("reflect", 1), ("constant", 3), ("wrap", 2), ("grid-constant", 2)]
    ),
    case(
        "fourier_shift",
        lambda x, by: ndimage.fourier_shift(x, by, n=8),
        IMAGE,
        real(2),
        float32=False,
    ),
    case("fourier_gaussian", ndimage.fourier_gaussian, IMAGE, real()),
    case("shift", lambda x, by: ndimage.shift(x, by, mode="mirror"), IMAGE, real(2)),
    of_image("zoom", (1.5, 0.8)),
    case(
        "affine_transform",
        lambda x, m: ndimage.affine_transform(x, m, output_shape=(3, 2), mode="grid-wrap"),
        IMAGE,
        real(2, 3),
    ),
    case(
        "rotate",
        lambda x, angle: ndimage.rotate(x, 20 * angle, reshape=False, mode="mirror"),
        IMAGE,
        real(),
    ),
]
