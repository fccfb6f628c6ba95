import numpy as np
import pytest

import autodiff as ad
from autodiff.debug import NumericsError, check_numerics

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([1.0, 0.0, -1.0])


def complaint(function, *args, **options):
    with pytest.raises(NumericsError) as caught, check_numerics(**options):
        function(*args)
    return str(caught.value)


def entropy(x):
    logs = np.log(x)
    return -np.sum(x * logs)


def length(x):
    root = np.sqrt(np.sum(x * x))
    return 3 * root


def test_forward_names_the_operation_the_entry_and_the_line():
    message = complaint(ad.grad(entropy), X)
    assert "forward pass, 'log' gave inf at [1] (2 of 3 entries). Its inputs held none" in message
    assert "logs = np.log(x)" in message


def test_allow_inf_stops_only_at_nan():
    assert "'log' gave NaN at [2]" in complaint(ad.grad(entropy), X, allow_inf=True)


def test_a_bad_input_is_told_from_a_bad_operation():
    assert "input 1 held one already" in complaint(ad.grad(lambda x: x * np.nan), 1.0)


@pytest.mark.parametrize("transform", [ad.grad, ad.hessian, lambda f: ad.jit(ad.grad(f))])
def test_backward_names_the_forward_line(transform):
    function = transform(length)
    function(X)
    message = complaint(function, np.zeros(3))
    assert "backward pass, the gradient of 'sqrt' gave inf" in message
    assert "root = np.sqrt(np.sum(x * x))" in message


def test_it_finds_where_zero_met_an_infinite_slope():
    gradient = ad.grad(lambda x: np.sqrt(x) ** 2)
    assert "'sqrt' gave NaN" in complaint(gradient, 0.0)
    assert np.isnan(gradient(0.0))


def test_an_overflow_in_a_sum_of_gradients_is_found():
    def twice(x):
        y = np.sin(x)
        return y * 1e308 + y * 1e308

    assert "cotangent of 'sin' holds inf" in complaint(ad.grad(twice), 1e-3)


def test_entries_that_are_not_filled_yet_do_not_count():
    def fill(x, last):
        out = np.full(3, np.nan)
        out[0] = x
        out[1:][0] = 2 * x
        out[2] = last
        return out.sum()

    with check_numerics():
        assert ad.grad(fill)(1.0, 0.0) == 3
    assert "out[2] = last" in complaint(ad.grad(fill), 1.0, np.inf)
