"""The behavioural contract of GradientTape and of the gradient registry.

The classes before `TestStricterThanTensorFlow` state behaviour shared with TensorFlow 2.22.
That class lists the deliberate departures, and `TestRegistry` covers the rule registry.

Every refusal is an `ad.AutodiffError`. Where TensorFlow raises a builtin exception on purpose,
the refusal is an instance of that builtin too. A `refused` block that spans both the forward and
the backward pass leaves the moment of refusal open.
"""

import contextlib
import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
import gradients


def vector():
    return np.array([1.0, 2.0, 3.0])


def check(actual, expected, dtype=np.float64):
    """Assert that `actual` is a Tensor with the shape and values of `expected`."""
    assert isinstance(actual, ad.Tensor), f"expected a Tensor, got {actual!r}"
    value = np.asarray(actual.numpy())
    assert value.shape == np.shape(expected)
    assert value.dtype == dtype
    np.testing.assert_allclose(value, expected, rtol=100 * np.finfo(dtype).eps)


def check_received(actual, expected, dtype=np.float64):
    """Like `check`, for what a rule is handed, which may be a Tensor or a plain array."""
    check(actual if isinstance(actual, ad.Tensor) else ad.Tensor(actual), expected, dtype)


def check_unless_refused(compute, expected):
    """Accept the right value or a refusal, for cases in which both are sound."""
    try:
        actual = compute()
    except ad.AutodiffError:
        return
    check(actual, expected)


@contextlib.contextmanager
def refused(builtin=Exception, match=None):
    with pytest.raises(builtin, match=match) as caught:
        yield
    assert isinstance(caught.value, ad.AutodiffError), f"not a refusal: {caught.value!r}"


def record(function, value, **options):
    """Run `function` on a watched `value`; return the tape, the source and the result."""
    with ad.GradientTape(**options) as tape:
        x = tape.watch(value)
        y = function(x)
    return tape, x, y


def gradient_of(function, value, **options):
    tape, x, y = record(function, value, **options)
    return tape.gradient(y, x)


def second_derivative(function, value, **options):
    with ad.GradientTape(**options) as outer:
        x = outer.watch(value)
        slope = gradient_of(function, x, **options)
    return outer.gradient(slope, x)


class TestWatching:
    def test_arrays_and_floats_become_tensors_and_tensors_stay_themselves(self):
        tensor, variable = ad.Tensor(vector()), ad.Variable(1.0)
        with ad.GradientTape() as tape:
            x, scale = tape.watch(vector()), tape.watch(2.0)
            assert tape.watch(tensor) is tensor
            assert tape.watch(variable) is variable
            y = np.sum(np.sin(x) * scale)
        check(y, 2 * np.sin(vector()).sum())
        dx, dscale = tape.gradient(y, [x, scale])
        check(dx, 2 * np.cos(vector()))
        check(dscale, np.sin(vector()).sum())

    def test_an_unwatched_tensor_has_no_gradient(self):
        w = ad.Tensor(5.0)
        tape, x, y = record(lambda x: x * w, 3.0)
        dx, dw = tape.gradient(y, [x, w])
        check(dx, 5.0)
        assert dw is None

    def test_a_value_computed_before_the_watch_is_a_constant(self):
        x = ad.Tensor(3.0)
        with ad.GradientTape() as tape:
            square = x * x
            tape.watch(x)
            y = square * x
        check(tape.gradient(y, x), 9.0)

    def test_overwriting_an_operand_array_later_does_not_change_the_gradient(self):
        weights = vector()
        tape, x, y = record(lambda x: x * weights, np.ones(3))
        weights[:] = 0.0
        check(tape.gradient(y, x), vector())


class TestSourcesAndTargets:
    def test_gradients_mirror_the_structure_of_the_sources(self):
        params = {"w": [vector(), 2.0], "b": (4.0,)}
        tape, p, y = record(lambda p: np.sum(p["w"][0]) * p["w"][1] + p["b"][0] ** 2, params)
        grads = tape.gradient(y, p)
        assert list(grads) == ["w", "b"]
        assert type(grads["w"]) is list
        assert type(grads["b"]) is tuple
        check(grads["w"][0], [2.0, 2.0, 2.0])
        check(grads["w"][1], 6.0)
        check(grads["b"][0], 8.0)

    def test_an_unconnected_source_gives_none_or_zeros_of_its_shape_and_dtype(self):
        values = [3.0, np.ones((2, 3), np.float32)]
        tape, (x, idle), y = record(lambda p: p[0] * p[0], values, persistent=True)
        assert tape.gradient(y, idle) is None
        dx, didle = tape.gradient(y, [x, idle], unconnected_gradients="zero")
        check(dx, 6.0)
        check(didle, np.zeros((2, 3)), np.float32)

    def test_bad_arguments_are_refused(self):
        tape, x, y = record(np.square, 3.0, persistent=True)
        with refused(ValueError, match="unconnected_gradients"):
            tape.gradient(y, x, unconnected_gradients="zeros")
        with refused(TypeError, match="target"):
            tape.gradient(None, x)
        with refused(ValueError):
            tape.gradient([y, y], x, output_gradients=[np.array(1.0)])

    def test_non_scalar_and_multiple_targets_are_summed(self):
        tape, x, (a, b) = record(lambda x: (x * x, np.sum(x)), vector(), persistent=True)
        check(tape.gradient(a, x), [2.0, 4.0, 6.0])
        check(tape.gradient({"a": a, "b": [b, b]}, x), [4.0, 6.0, 8.0])

    def test_output_gradients_weight_the_targets(self):
        tape, x, (a, b) = record(lambda x: (x * x, 10.0 * x), vector(), persistent=True)
        seed = np.array([1.0, 0.0, -1.0])
        check(tape.gradient(a, x, output_gradients=seed), [2.0, 0.0, -6.0])
        check(tape.gradient([a, b], x, output_gradients=[seed, 2 * seed]), [22.0, 0.0, -26.0])

    def test_a_source_may_be_a_target(self):
        tape, x, y = record(np.square, vector(), persistent=True)
        check(tape.gradient(x, x), np.ones(3))
        check(tape.gradient(y, y), np.ones(3))
        check(tape.gradient([y, x], x), [3.0, 5.0, 7.0])

    def test_an_intermediate_source_does_not_cut_the_path_behind_it(self):
        with ad.GradientTape() as tape:
            x = tape.watch(3.0)
            hidden = x * x
            y = hidden * hidden + x
        dhidden, dx = tape.gradient(y, [hidden, x])
        check(dhidden, 18.0)
        check(dx, 109.0)

    def test_a_repeated_source_gets_the_whole_gradient_each_time(self):
        tape, x, y = record(lambda x: x * x + x, 3.0)
        first, second = tape.gradient(y, [x, x])
        check(first, 7.0)
        check(second, 7.0)

    def test_a_gradient_has_the_shape_and_dtype_of_its_source(self):
        values = [np.ones((2, 1), np.float32), vector()]
        tape, sources, y = record(lambda p: p[0] * p[1], values)
        narrow, wide = tape.gradient(y, sources)
        check(narrow, [[6.0], [6.0]], np.float32)
        check(wide, [2.0, 2.0, 2.0])

    def test_a_real_loss_of_a_complex_source_gives_dx_plus_i_dy(self):
        check(gradient_of(lambda z: np.abs(z) ** 2, np.array(3 + 4j)), 6 + 8j, np.complex128)

    def test_an_integer_intermediate_is_a_constant(self):
        gradient = gradient_of(lambda x: x * x.astype(np.int64), np.array([1.5, 2.5]))
        check(gradient, [1.0, 2.0])


class TestLifetime:
    def test_a_non_persistent_tape_answers_once(self):
        tape, x, y = record(np.square, 3.0)
        check(tape.gradient(y, x), 6.0)
        with refused(RuntimeError, match="persistent"):
            tape.gradient(y, x)
        with refused(RuntimeError, match="persistent"):
            tape.jacobian(y, x)

    def test_a_persistent_tape_answers_repeatedly_without_accumulating(self):
        tape, x, (a, b) = record(lambda x: (x**2, x**3), 3.0, persistent=True)
        for _ in range(2):
            check(tape.gradient(a, x), 6.0)
            check(tape.gradient(b, x), 27.0)

    def test_a_non_persistent_tape_releases_saved_values_once_it_has_answered(self):
        saved = []

        @ad.custom_gradient
        def double(x):
            factor = np.full(3, 2.0)
            saved.append(weakref.ref(factor))
            return 2.0 * x, lambda grad: grad * factor

        tape, x, y = record(double, vector())
        gc.collect()
        assert saved[0]() is not None
        gradient = tape.gradient(y, x)
        gc.collect()
        assert saved[0]() is None
        check(gradient, [2.0, 2.0, 2.0])

    def test_entering_again_continues_the_recording(self):
        tape, x, square = record(np.square, 3.0)
        with tape:
            y = square * x
        check(tape.gradient(y, x), 27.0)

    def test_entering_a_tape_that_is_recording_is_refused(self):
        with ad.GradientTape() as tape, refused(ValueError), tape:
            pass

    def test_gradient_inside_the_block_spends_a_non_persistent_tape(self):
        with ad.GradientTape() as tape:
            x = tape.watch(3.0)
            slope = tape.gradient(x * x, x)
        check(slope, 6.0)
        with refused(RuntimeError):
            tape.gradient(slope, x)

    def test_stop_recording_hides_only_its_own_block(self):
        with ad.GradientTape() as tape:
            x = tape.watch(3.0)
            with tape.stop_recording():
                hidden = x * x
            y = hidden * x
        check(tape.gradient(y, x), 9.0)

    def test_reset_forgets_operations_and_watches(self):
        with ad.GradientTape() as tape:
            x, w = tape.watch([3.0, 2.0])
            y = x * x * x
            tape.reset()
            tape.watch(x)
            y = y + x * w
        dx, dw = tape.gradient(y, [x, w])
        check(dx, 2.0)
        assert dw is None

    def test_stop_recording_and_reset_need_a_recording_tape(self):
        tape, _, _ = record(np.square, 3.0)
        with refused(ValueError), tape.stop_recording():
            pass
        with refused(ValueError):
            tape.reset()

    def test_an_exception_leaves_the_block_and_keeps_what_was_recorded(self):
        late = ad.Variable(1.0)
        with pytest.raises(ZeroDivisionError), ad.GradientTape() as tape:
            x = tape.watch(3.0)
            y = x * x
            raise ZeroDivisionError
        check(late * 2.0, 2.0)
        assert len(tape.watched_variables()) == 0
        check(tape.gradient(y, x), 6.0)

    def test_each_thread_has_its_own_tape(self):
        shared = ad.Variable(3.0)
        all_recording = threading.Barrier(3, timeout=30)

        def work(scale):
            own = ad.Variable(scale)
            with ad.GradientTape() as tape:
                all_recording.wait()
                y = own * shared * shared
                all_recording.wait()
            return len(tape.watched_variables()), tape.gradient(y, shared)

        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(work, [1.0, 2.0, 3.0]))
        for (watched, gradient), expected in zip(results, [6.0, 12.0, 18.0], strict=True):
            assert watched == 2
            check(gradient, expected)


class TestHigherOrder:
    def test_nested_tapes_give_a_third_derivative(self):
        third = gradient_of(lambda x: second_derivative(lambda x: x**4 + np.sin(x), x), 2.0)
        check(third, 48.0 - np.cos(2.0))

    def test_an_inner_derivative_is_not_confused_with_the_outer_one(self):
        check(gradient_of(lambda x: x * gradient_of(lambda y: x * y * y, 2.0), 3.0), 24.0)

    def test_a_persistent_tape_records_a_gradient_taken_inside_its_block(self):
        with ad.GradientTape(persistent=True) as tape:
            x = tape.watch(3.0)
            slope = tape.gradient(x**3, x)
        check(slope, 27.0)
        check(tape.gradient(slope, x), 18.0)

    def test_stop_recording_affects_only_its_own_tape(self):
        with ad.GradientTape() as outer, ad.GradientTape() as inner:
            x = inner.watch(outer.watch(3.0))
            with inner.stop_recording():
                square = x * x
            y = square * x
        check(inner.gradient(y, x), 9.0)
        check(outer.gradient(y, x), 27.0)


class TestVariables:
    def test_only_trainable_variables_are_watched_automatically(self):
        weight = ad.Variable(2.0)
        frozen, chosen = ad.Variable(3.0, trainable=False), ad.Variable(5.0, trainable=False)
        with ad.GradientTape() as tape:
            tape.watch(chosen)
            y = weight * frozen * chosen
        dweight, dfrozen, dchosen = tape.gradient(y, [weight, frozen, chosen])
        check(dweight, 15.0)
        assert dfrozen is None
        check(dchosen, 6.0)

    def test_watch_accessed_variables_false_needs_an_explicit_watch(self):
        a, b = ad.Variable(2.0), ad.Variable(3.0)
        with ad.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(a)
            y = a * b
        da, db = tape.gradient(y, [a, b])
        check(da, 3.0)
        assert db is None

    def test_watched_variables_come_in_order_of_construction_and_outlive_gradient(self):
        a, _, c, d = (ad.Variable(1.0) for _ in range(4))
        with ad.GradientTape() as tape:
            y = d * a * c * d
        assert [id(v) for v in tape.watched_variables()] == [id(a), id(c), id(d)]
        tape.gradient(y, a)
        assert [id(v) for v in tape.watched_variables()] == [id(a), id(c), id(d)]

    def test_each_read_is_differentiated_at_the_value_it_saw(self):
        v = ad.Variable(2.0)
        with ad.GradientTape() as tape:
            square = v * v
            v.assign_add(1.0)
            y = square + v * v * v
        v.assign(100.0)
        check(tape.gradient(y, v), 2 * 2.0 + 3 * 3.0**2)


class TestJacobians:
    def test_jacobian_has_the_target_axes_then_the_source_axes(self):
        matrix = np.arange(6.0).reshape(2, 3)
        tape, sources, y = record(lambda p: p[0] @ p[1], [matrix, vector(), np.ones(4)])
        by_matrix, by_vector, by_idle = tape.jacobian(y, sources)
        check(by_matrix, np.einsum("ij,k->ijk", np.eye(2), vector()))
        check(by_vector, matrix)
        assert by_idle is None

    def test_batch_jacobian_has_one_block_per_row(self):
        rows, weights = np.arange(8.0).reshape(4, 2), np.arange(6.0).reshape(2, 3)
        tape, x, y = record(lambda x: (x * x) @ weights, rows)
        check(tape.batch_jacobian(y, x), np.einsum("bi,io->boi", 2 * rows, weights))

    def test_batch_jacobian_needs_a_common_leading_axis(self):
        tape, x, y = record(np.transpose, np.ones((2, 3)))
        with refused(ValueError):
            tape.batch_jacobian(y, x)


class TestCustomGradients:
    def test_stop_gradient_keeps_the_value_and_cuts_one_path(self):
        tape, x, y = record(lambda x: x * ad.stop_gradient(x * x), vector())
        check(y, [1.0, 8.0, 27.0])
        check(tape.gradient(y, x), [1.0, 4.0, 9.0])

    def test_grad_fn_replaces_the_derivative_for_each_input(self):
        @ad.custom_gradient
        def product(a, b, c):
            return a * b * c, lambda grad: (10.0 * grad, grad * a, None)

        tape, sources, y = record(lambda p: 2.0 * product(*p), [3.0, 4.0, 5.0])
        da, db, dc = tape.gradient(y, sources)
        check(y, 120.0)
        check(da, 20.0)
        check(db, 6.0)
        assert dc is None

    def test_an_unused_output_sends_zeros_to_grad_fn(self):
        received = []

        @ad.custom_gradient
        def total_and_square(x):
            def grad_fn(dtotal, dsquare):
                received.append(dsquare)
                return dtotal + 2.0 * x * dsquare

            return (np.sum(x), x * x), grad_fn

        check(gradient_of(lambda x: total_and_square(x)[0], vector()), np.ones(3))
        (dsquare,) = received
        check_received(dsquare, np.zeros(3))

    def test_variables_in_the_closure_are_passed_to_grad_fn(self):
        weight = ad.Variable(2.0)

        @ad.custom_gradient
        def scale(x):
            def grad_fn(grad, variables):
                assert [id(v) for v in variables] == [id(weight)]
                return grad * weight, [100.0 * np.sum(grad * x)]

            return x * weight, grad_fn

        tape, x, y = record(scale, vector())
        dx, dweight = tape.gradient(y, [x, weight])
        check(dx, [2.0, 2.0, 2.0])
        check(dweight, 600.0)

    def test_grad_fn_must_accept_the_variables_in_the_closure(self):
        weight = ad.Variable(2.0)
        scale = ad.custom_gradient(lambda x: (x * weight, lambda grad: grad * weight))
        with refused(TypeError, match="variables"):
            gradient_of(scale, 3.0)

    def test_grad_fn_is_differentiated_through_the_values_it_closes_over(self):
        @ad.custom_gradient
        def steep_exp(x):
            value = np.exp(x)
            return value, lambda grad: 5.0 * grad * value

        check(second_derivative(steep_exp, 1.0), 5.0 * np.e)

    def test_the_wrong_number_of_gradients_is_refused(self):
        double = ad.custom_gradient(lambda x: (2.0 * x, lambda grad: (grad, grad)))
        with refused(ValueError):
            gradient_of(double, 3.0)

    def test_recompute_grad_runs_the_function_again_for_the_same_gradient(self):
        weight, calls = ad.Variable(2.0), []

        @ad.recompute_grad
        def layer(x):
            calls.append(None)
            return np.sin(x * weight)

        tape, x, y = record(layer, vector())
        assert len(calls) == 1
        dx, dweight = tape.gradient(y, [x, weight])
        assert len(calls) == 2
        check(dx, 2 * np.cos(2 * vector()))
        check(dweight, np.sum(vector() * np.cos(2 * vector())))


class TestStricterThanTensorFlow:
    """Each case fails on TensorFlow 2.22, in the way its docstring says."""

    @pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
    def test_an_output_gradient_of_the_wrong_shape_is_refused(self, shape):
        """TensorFlow broadcasts it, and for (2, 3) returns a (2, 3) gradient of a (3,) source."""
        tape, x, y = record(np.sin, vector())
        with refused(ValueError, match="shape"):
            tape.gradient(y, x, output_gradients=np.ones(shape))

    def test_none_among_the_output_gradients_means_ones(self):
        """TensorFlow's tape drops this target (or fails, for `x * x`); `tf.gradients` uses ones."""
        tape, x, targets = record(lambda x: [x * x, x + 1.0], vector())
        seeds = [np.array([1.0, 0.0, -1.0]), None]
        check(tape.gradient(targets, x, output_gradients=seeds), [3.0, 1.0, -5.0])

    def test_integer_sources_are_refused(self):
        """TensorFlow returns None, with a log line for a watch and without one for a Variable."""
        with refused(TypeError, match="int"):
            gradient_of(lambda x: x * 2.0, np.array([1, 2]))
        with refused(TypeError, match="int"):
            count = ad.Variable(np.array([1, 2]))
            tape, _, y = record(lambda x: x * count, 3.0)
            tape.gradient(y, count)

    def test_an_integer_target_is_refused(self):
        """TensorFlow returns None."""
        with refused(TypeError, match="int"):
            gradient_of(lambda x: x.astype(np.int64), vector())

    def test_a_complex_target_needs_an_output_gradient(self):
        """TensorFlow differentiates the real part and drops the imaginary part."""
        with refused(TypeError, match="complex"):
            gradient_of(lambda z: z * z, np.array(1 + 2j))

    def test_the_array_given_to_watch_is_not_a_source(self):
        """TensorFlow fails with an AttributeError about a private attribute."""
        array = vector()
        tape, _, y = record(np.square, array)
        with refused(TypeError, match="watch"):
            tape.gradient(y, array)

    def test_zeros_are_not_invented_for_a_tensor_that_was_never_watched(self):
        """TensorFlow returns 0 where the derivative is 3."""
        w = ad.Tensor(5.0)
        tape, _, y = record(lambda x: x * w, 3.0)
        with refused(ValueError, match="watch"):
            tape.gradient(y, w, unconnected_gradients="zero")

    def test_a_target_computed_after_the_block_is_refused(self):
        """TensorFlow returns None, or zeros when asked for them."""
        tape, x, y = record(np.square, vector())
        with refused(ValueError):
            tape.gradient(np.sum(y), x)

    @pytest.mark.parametrize("escape", [float, np.asarray])
    def test_a_value_cannot_leave_a_recording_tape_unnoticed(self, escape):
        """TensorFlow takes the converted value for a constant and returns 3 instead of 6."""
        with refused():
            gradient_of(lambda x: x * escape(x), 3.0)

    def test_a_spent_tape_cannot_continue_its_recording(self):
        """TensorFlow starts an empty recording and returns 9 instead of 27."""
        tape, x, square = record(np.square, 3.0)
        tape.gradient(square, x)
        with refused(RuntimeError):
            with tape:
                tape.watch(x)
                y = square * x
            tape.gradient(y, x)

    def test_work_handed_to_another_thread_is_not_dropped(self):
        """TensorFlow misses the other thread's operations and returns 1 instead of 7."""

        def function(x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(np.square, x).result() + x

        check_unless_refused(lambda: gradient_of(function, 3.0), 7.0)

    def test_a_path_through_assign_is_not_dropped(self):
        """TensorFlow cuts the path at the assignment and returns 11 instead of 29."""
        state = ad.Variable(2.0)

        def function(x):
            state.assign_add(x * x)
            return state * x

        check_unless_refused(lambda: gradient_of(function, 3.0), 29.0)

    def test_batch_jacobian_does_not_mix_rows_that_depend_on_each_other(self):
        """TensorFlow adds up the blocks of all rows, which here cancel to zero."""
        tape, x, y = record(lambda x: x - np.mean(x, axis=0), np.ones((2, 2)))
        check_unless_refused(lambda: tape.batch_jacobian(y, x), [0.5 * np.eye(2)] * 2)

    def test_a_custom_gradient_of_the_wrong_shape_is_refused(self):
        """TensorFlow returns the scalar as the gradient of a (3,) source."""
        double = ad.custom_gradient(lambda x: (2.0 * x, lambda grad: np.sum(grad)))
        with refused(ValueError, match="shape"):
            gradient_of(double, vector())

    def test_a_watched_tensor_in_a_custom_gradient_closure_is_not_dropped(self):
        """TensorFlow ignores the path through the closure and returns 1 instead of 4."""

        def compute():
            with ad.GradientTape() as tape:
                x, w = tape.watch([3.0, 2.0])
                scale = ad.custom_gradient(lambda x: (x * w, lambda grad: grad * w))
                y = scale(x) + w
            return tape.gradient(y, w)

        check_unless_refused(compute, 4.0)

    def test_recompute_grad_follows_a_watched_tensor_in_its_closure(self):
        """TensorFlow ignores the path through the closure and returns 1 instead of 4."""

        def function(w):
            return ad.recompute_grad(lambda x: x * w)(ad.Tensor(3.0)) + w

        check(gradient_of(function, 2.0), 4.0)

    def test_recompute_grad_does_not_use_a_value_assigned_later(self):
        """TensorFlow recomputes with the new value and returns 60 instead of 12."""
        weight = ad.Variable(2.0)
        tape, x, y = record(ad.recompute_grad(lambda x: x * x * weight), 3.0)
        weight.assign(10.0)
        check_unless_refused(lambda: tape.gradient(y, x), 12.0)


@pytest.fixture
def registry():
    return gradients.default_registry.copy()


my_exp = ad.primitive("my_exp")(np.exp)


def my_exp_grad(op, grad):
    return (grad * op.outputs[0],)


class TestRegistry:
    """Modelled on GradientRegistry and ForwardOperation in tensorflow/c/eager/gradients.h."""

    def test_register_and_lookup_leave_the_copied_registry_alone(self, registry):
        assert {"add", "multiply", "exp", "matmul", "sum"} <= set(registry)
        assert isinstance(registry, gradients.GradientRegistry)
        assert registry.register("my_exp")(my_exp_grad) is my_exp_grad
        assert "my_exp" in registry
        assert registry.lookup("my_exp") is my_exp_grad
        assert set(registry) - set(gradients.default_registry) == {"my_exp"}
        with refused(LookupError, match="my_exp"):
            gradients.default_registry.lookup("my_exp")

    def test_a_second_rule_needs_override_and_reaches_only_its_own_tapes(self, registry):
        def straight_through(op, grad):
            return (grad,)

        with refused(KeyError, match="exp"):
            registry.register("exp", straight_through)
        check(gradient_of(np.exp, 1.0, registry=registry), np.e)
        registry.register("exp", straight_through, override=True)
        check(gradient_of(np.exp, 1.0, registry=registry), 1.0)
        check(gradient_of(np.exp, 1.0), np.e)

    def test_the_tape_lists_operations_on_watched_values_under_numpy_names(self):
        with ad.GradientTape() as tape:
            x = tape.watch(vector())
            np.sin(ad.Tensor(vector()))
            np.sum(np.exp(np.ones((2, 3)) @ (x * x + x)))
        names = [op.op_name for op in tape.operations]
        assert names == ["multiply", "add", "matmul", "exp", "sum"]
        assert all(isinstance(op, ad.ForwardOperation) for op in tape.operations)

    def test_a_rule_sees_the_forward_operation_and_may_return_none(self, registry):
        seen = []

        @ad.primitive("axpy")
        def axpy(x, y, *, alpha):
            assert type(x) is np.ndarray
            return alpha * x + y

        @registry.register("axpy")
        def axpy_grad(op, grad):
            seen.append((op.op_name, dict(op.attrs), list(op.inputs), list(op.outputs)))
            return op.attrs["alpha"] * grad, None

        values = [vector(), np.ones(3)]
        tape, sources, out = record(lambda p: axpy(*p, alpha=4.0), values, registry=registry)
        dx, dy = tape.gradient(out, sources)
        check(dx, [4.0, 4.0, 4.0])
        assert dy is None
        ((name, attrs, (x, y), (output,)),) = seen
        assert (name, attrs) == ("axpy", {"alpha": 4.0})
        check_received(x, vector())
        check_received(y, np.ones(3))
        check_received(output, [5.0, 9.0, 13.0])

    def test_a_rule_written_in_numpy_is_itself_differentiable(self, registry):
        registry.register("my_exp", my_exp_grad, unused_inputs=(0,))
        curvature = second_derivative(lambda x: my_exp(2.0 * x), 0.5, registry=registry)
        check(curvature, 4.0 * np.e)

    def test_a_missing_rule_matters_only_between_source_and_target(self, registry):
        """TensorFlow also raises for `x`, although no path from `x` crosses the operation."""
        with ad.GradientTape(persistent=True, registry=registry) as tape:
            x, w = tape.watch([3.0, 1.0])
            my_exp(x)
            hidden = my_exp(w)
            y = x * hidden
        check(tape.gradient(y, x), np.e)
        check(tape.gradient(y, hidden), 3.0)
        with refused(LookupError, match="my_exp"):
            tape.gradient(y, w)

    def test_a_not_differentiable_operation_is_a_constant(self, registry):
        my_round = ad.primitive("my_round")(np.round)
        registry.register_not_differentiable("my_round")
        assert "my_round" in registry
        assert gradient_of(my_round, 2.75, registry=registry) is None
        check(gradient_of(lambda x: x * my_round(x), 2.75, registry=registry), 3.0)

    @pytest.mark.parametrize("options", [{}, {"default_zeros": True}, {"default_zeros": False}])
    def test_default_zeros_decides_what_an_unused_output_sends(self, registry, options):
        received = []
        fork = ad.primitive("fork")(lambda x: (2.0 * x, np.outer(x, x).astype(np.float32)))

        @registry.register("fork", **options)
        def fork_grad(op, ddouble, douter):
            received.append(douter)
            return (2.0 * ddouble,)

        check(gradient_of(lambda x: fork(x)[0], vector(), registry=registry), [2.0, 2.0, 2.0])
        (douter,) = received
        if options.get("default_zeros", True):
            check_received(douter, np.zeros((3, 3)), np.float32)
        else:
            assert douter is None

    def test_skip_input_indices_names_the_inputs_whose_gradient_nobody_needs(self, registry):
        skipped = []
        product = ad.primitive("product")(lambda a, b, c: a * b * c)

        @registry.register("product")
        def product_grad(op, grad):
            skipped.append(sorted(op.skip_input_indices))
            a, b, c = op.inputs
            return grad * b * c, grad * a * c, None

        tape, (a, b), y = record(
            lambda p: product(*p, np.array(5.0)), [2.0, 3.0], registry=registry, persistent=True
        )
        check(tape.gradient(y, [a, b])[1], 10.0)
        check(tape.gradient(y, a), 15.0)
        assert skipped == [[2], [1, 2]]

    def test_an_unused_input_keeps_shape_and_dtype_but_no_value(self, registry):
        total = ad.primitive("total")(np.sum)

        @registry.register("total", unused_inputs=(0,))
        def total_grad(op, grad):
            (x,) = op.inputs
            with refused():
                np.asarray(x)
            with refused():
                grad * x
            return (grad * np.ones(x.shape, x.dtype),)

        gradient = gradient_of(total, np.ones((2, 3), np.float32), registry=registry)
        check(gradient, np.ones((2, 3)), np.float32)

    @pytest.mark.parametrize("unused", [(), (1,)])
    def test_the_memory_of_an_input_is_held_unless_it_is_unused(self, registry, unused):
        size = 1_000_000
        shift = ad.primitive("shift")(lambda x, table: x + table.mean())
        registry.register("shift", lambda op, grad: (grad, None), unused_inputs=unused)
        tracemalloc.start()
        try:
            before, _ = tracemalloc.get_traced_memory()
            tape, x, y = record(lambda x: shift(x, np.ones(size)), 3.0, registry=registry)
            gc.collect()
            held = tracemalloc.get_traced_memory()[0] - before
        finally:
            tracemalloc.stop()
        if unused:
            assert held < 2 * size
        else:
            assert held >= 8 * size
        check(tape.gradient(y, x), 1.0)

    @pytest.mark.parametrize("result", [(np.ones(3), np.ones(3)), (np.ones(2),)])
    def test_a_rule_with_the_wrong_count_or_shape_is_refused_by_name(self, registry, result):
        registry.register("my_exp", lambda op, grad: result)
        with refused(ValueError, match="my_exp"):
            gradient_of(my_exp, vector(), registry=registry)
