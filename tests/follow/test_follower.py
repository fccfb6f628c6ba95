"""Objects that answer Python's questions in their own way, deep recursion, and logging."""

import locale
import logging
import sys
import weakref
from logging.handlers import BufferingHandler
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
BOTH_WAYS = pytest.mark.parametrize("wrap", [lambda f: f, ad.jit], ids=["eager", "jit"])


class Settings:
    def __init__(self):
        self.scale = 2.0

    def __getattribute__(self, name):
        return super().__getattribute__(name)

    def __getattr__(self, name):
        return {"one": 1.0}[name]

    def __call__(self, x):
        return self.scale * self.one * x


class Proxy:
    def __init__(self, target):
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name):
        return getattr(object.__getattribute__(self, "target"), name)


class Meta(type):
    def __getattribute__(cls, name):
        return type.__getattribute__(cls, name)


class Constants(metaclass=Meta):
    scale = 2.0


class Disguised:
    scale = 2.0

    @property
    def __class__(self):
        return dict if self.scale else list


class Nested:
    def __init__(self, depth):
        self.depth = depth

    def __mul__(self, x):
        return 2 * x if self.depth == 0 else Nested(self.depth - 1) * x


def replaces_its_code():
    def real(x):
        return 2 * x if lazy and real else None  # it needs the same cells

    def lazy(x):
        lazy.__code__ = real.__code__
        return lazy(x)

    return lazy


settings, disguised, proxy = Settings(), Disguised(), Proxy(SimpleNamespace(scale=2.0))
weak, fake = weakref.proxy(settings), mock.Mock(return_value=2.0)
DOUBLING = {
    "__getattribute__": lambda x: settings(x),
    "a new object": lambda x: Settings().scale * x,
    "proxy": lambda x: proxy.scale * x,
    "weak proxy": lambda x: weak(x),
    "metaclass": lambda x: Constants().scale * Constants.scale * x / 2,
    "__class__": lambda x: disguised.scale * x * isinstance(disguised, dict),
    "mock": lambda x: fake(x) * x,
    "deep recursion": lambda x: Nested(400) * x,
}


@BOTH_WAYS
@pytest.mark.parametrize("name", DOUBLING)
def test_an_odd_object(name, wrap):
    limit, gradient = sys.getrecursionlimit(), wrap(ad.grad(DOUBLING[name]))
    assert [gradient(0.7), gradient(0.8)] == [2, 2]
    assert sys.getrecursionlimit() == limit


@BOTH_WAYS
def test_a_function_that_replaces_its_own_code(wrap):
    lazy = replaces_its_code()
    assert wrap(ad.grad(lambda x: lazy(x) + lazy(x)))(0.7) == 4


def test_what_getattribute_computes_is_followed():
    class Doubling:
        work = np.zeros(2)

        def __getattribute__(self, name):
            return 2 * Doubling.work

    def f(x):
        Doubling.work[:] = x
        return np.sum(Doubling().anything)

    assert ad.grad(f)(0.7) == 4


@BOTH_WAYS
def test_a_proxy_follows_its_target(wrap):
    target = SimpleNamespace(scale=2.0)
    through = Proxy(target)
    gradient = wrap(ad.grad(lambda x: through.scale * x))
    assert gradient(0.7) == 2
    target.scale = 3.0
    assert gradient(0.7) == 3


@pytest.fixture
def log():
    logger = logging.Logger("fit", logging.DEBUG)
    logger.addHandler(BufferingHandler(100))
    return logger


@BOTH_WAYS
def test_a_log_record_holds_plain_values_and_the_users_line(log, wrap):
    def loss(w):
        value = np.sum(w**2)
        log.debug("loss %.3f at %s", value, w, extra={"loss": value})
        logging.LoggerAdapter(log).log(logging.ERROR, "%(loss)e", {"loss": value})
        return value

    assert_allclose(wrap(ad.grad(loss))(np.ones(2)), [2, 2])
    first, second = log.handlers[0].buffer
    assert [first.getMessage(), second.getMessage()] == ["loss 2.000 at [1. 1.]", "2.000000e+00"]
    assert list(map(type, (*first.args, first.loss))) == [np.float64, np.ndarray, np.float64]
    assert first.funcName == second.funcName == "loss"


def test_percent_formatting_where_calls_are_not_followed(caplog, capsys):
    with ad.GradientTape() as tape:
        x = tape.watch(0.5)
        logging.getLogger("fit").warning("%.2f", x)
        print("%.2f" % x, "%.2f" % abs(x))  # noqa: UP031
        y = x * x
    assert [*capsys.readouterr().out.split(), *caplog.messages] == ["0.50"] * 3
    assert tape.gradient(y, x) == 1


def test_such_text_may_not_be_parsed_again():
    with ad.GradientTape() as tape:
        x = tape.watch(0.5)
        with pytest.raises(ad.AutodiffError, match="plain float"):
            float("%.17f" % x)  # noqa: UP031
        with pytest.raises(ad.AutodiffError, match="plain float"):
            text = "%.17f" % x  # noqa: UP031, F841 - any other function may parse it

    def round_trip(x):
        text = locale.format_string("%.17f", x)
        return x * float(text)

    with pytest.raises(ad.AutodiffError, match="text"):
        ad.grad(round_trip)(0.5)
