"""A work array whose memory something else also holds: the gradient is right, or refused."""

import array
import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

POINT = np.array([1.0, 2.0, 3.0])


def series(buffer):
    rates = pytest.importorskip("pandas").Series(buffer, copy=False)
    return buffer, lambda: (rates**2).sum()


def view(buffer):
    memory = memoryview(buffer)
    return buffer, lambda: sum(memory)


def pointer(buffer):
    first = buffer.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    return buffer, lambda: first[1]


def address(buffer):
    place = buffer.ctypes.data
    read = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: ctypes.c_double.from_address(place).value)
    return buffer, lambda: read()


def iterator(buffer):
    entries = np.nditer(buffer)
    return buffer, lambda: entries.reset() or float(entries.value)


def lender(_):
    numbers = array.array("d", [1, 1, 1])
    return np.frombuffer(numbers), lambda: numbers[1]


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("prepare", [lambda f: f, ad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("share", [series, view, pointer, address, iterator, lender])
def test_a_read_through_another_holder_is_refused(share, prepare):
    buffer, read = share(np.ones(3))

    def loss(p):
        buffer[:] = p
        return read() + p.sum()

    with pytest.raises(ad.AutodiffError, match="written into memory that"):
        prepare(ad.grad(loss))(POINT)


def test_a_holder_that_does_not_reach_the_result_is_no_error():
    buffer, _ = lender(None)

    def loss(p):
        buffer[:] = p
        return buffer @ buffer

    assert_allclose(ad.grad(loss)(POINT), 2 * POINT)


def test_an_ordinary_work_array_is_no_doubt():
    work, calls = np.zeros(3), []

    def loss(p):
        calls.append(None)
        work[:] = p
        return work @ work

    assert_allclose(ad.grad(loss)(POINT), 2 * POINT)
    assert len(calls) == 1


class Model:
    def __init__(self):
        self.parts = {"work": np.zeros(3)}

    def fill(self, x):
        self.parts["work"][:] = 2 * x
        return self.total()

    def total(self):
        return self.parts["work"].sum()


def test_the_rest_of_a_tapes_block_may_not_read_a_work_array():
    model = Model()
    with pytest.raises(ad.AutodiffError, match="rest of the tape"), ad.GradientTape() as tape:
        ad.differentiable(model.fill)(tape.watch(POINT))
        model.total()


def test_the_rest_of_a_tapes_block_may_read_it_in_a_followed_call():
    model = Model()
    with ad.GradientTape() as tape:
        x = tape.watch(POINT)
        ad.differentiable(model.fill)(x)
        y = ad.differentiable(model.total)()
    assert_allclose(tape.gradient(y, x).numpy(), 2)
