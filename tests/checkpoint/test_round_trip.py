import json
from collections import OrderedDict, defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autodiff as ad
from autodiff.checkpoint import CheckpointReader, load, restore, save

Moments = namedtuple("Moments", "mean square")


def assert_identical(found, expected):
    if isinstance(expected, ad.Variable):
        assert type(found) is ad.Variable
        assert found.trainable == expected.trainable
        assert_identical(found.numpy(), expected.numpy())
        return
    assert type(found).__name__ == type(expected).__name__
    if isinstance(expected, dict):
        assert_identical(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, int | str | None):
        assert found == expected
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()


def everything():
    """What the stored files hold. Neither it nor they may ever change."""
    grid = np.arange(12.0).reshape(3, 4)
    tied = ad.Variable(np.float32([1.5, -2.5]))
    return {
        "views": [grid.T, grid[::-1, ::2], np.broadcast_to(np.int16(3), (2, 2))],
        "complex": ((grid + 1j / 4).T, np.complex64([1 - 2j]), np.array(2j), np.zeros((0, 2), "D")),
        "empty": [np.zeros((0, 3)), {}, [], ()],
        "big-endian": np.array([1.0, 2.0], ">f8"),
        "a.b": 1,
        "a": {"b": 2.5, "c/d": True, "größe": -0.0, 3: 1j, "3": None, (1, "x"): "text"},
        "__metadata__": np.float16(0.5),
        "long": -(2**100),
        "moments": Moments(np.array([True, False]), OrderedDict(z=np.uint8(1), y=np.array(2.0))),
        "variables": [tied, ad.Variable(3.0, trainable=False), tied],
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_everything_comes_back_bit_for_bit(path):
    save(path, everything())
    loaded = load(path)
    assert_identical(loaded, everything())
    assert loaded["variables"][0] is loaded["variables"][2]
    assert loaded["views"][0].flags.writeable


@pytest.mark.parametrize("name", ["version_1", "version_1_with_checksums"])
def test_a_stored_file_still_opens(name):
    assert_identical(load(Path(__file__).with_name(f"{name}.safetensors")), everything())


numeric = hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.unsigned_integer_dtypes()
numeric |= hnp.floating_dtypes() | hnp.complex_number_dtypes()
arrays = hnp.arrays(numeric, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
leaves = arrays | arrays.map(np.transpose) | st.integers() | st.floats() | st.text() | st.none()
keys = st.text('a.0/é["]\0\ud800', max_size=3) | st.integers(0, 1)
nests = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(nests)
def test_any_nest_comes_back(nest):
    save("memory://any.safetensors", nest)
    assert_identical(load("memory://any.safetensors"), nest)


def test_the_safetensors_package_reads_our_files(path):
    save(path, everything())
    theirs = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(theirs["views.0"], everything()["views"][0])
    np.testing.assert_array_equal(theirs["complex.1"], [[1, -2]])
    assert (theirs['["a.b"]'], theirs['["a", "b"]']) == (1, 2.5)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["autodiff.version"] == "1"
        assert json.loads(file.metadata()["autodiff.tree"])["kind"] == "dict"


@pytest.mark.parametrize(
    "place", ["{}/new/folder/a", "{}/run[1]*::b.st", "file:a", "file://{}/a", "memory://{}/a"]
)
def test_paths_and_urls(tmp_path, place, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = place.format(tmp_path)
    save(place, {"w": np.zeros(2)})
    save(place, {"w": np.ones(3)})
    assert_identical(load(place), {"w": np.ones(3)})
    assert "://" in place or Path(place).is_file()


def test_a_save_through_a_cache_reaches_the_store_behind_it(tmp_path):
    save(f"filecache::memory://{tmp_path}/a", 1.5)
    assert load(f"memory://{tmp_path}/a") == 1.5
    assert not list(tmp_path.iterdir())


def test_a_watched_tensor_is_saved_as_its_value(path):
    with ad.GradientTape() as tape:
        save(path, 2 * tape.watch(np.ones(2)))
    assert_identical(load(path), np.full(2, 2.0))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "'x', which is a object"),
        (np.array(["text"]), "dtype <U4"),
        (np.ma.array([1.0], mask=True), "MaskedArray"),
        (defaultdict(list), "defaultdict"),
        ({b"key": 1.0}, "the key b'key'"),
    ],
)
def test_what_would_not_come_back_is_refused(path, value, cause):
    with pytest.raises(ad.AutodiffError, match=cause):
        save(path, {"x": value})
    assert not list(path.parent.iterdir())


def test_restore_works_in_place_and_returns_the_numbers(path):
    save(path, {"step": 7, "m": Moments(np.ones(2), ad.Variable(4.0)), "w": np.float16([0.5])})
    mine = {"w": ad.Variable([0.0]), "m": Moments(np.zeros(2), ad.Variable(0.0)), "step": 0}
    restored = restore(path, mine)
    expected = {"w": ad.Variable([0.5]), "m": Moments(np.ones(2), ad.Variable(4.0)), "step": 7}
    assert_identical(restored, expected)
    assert restored["w"] is mine["w"]
    assert restored["m"].mean is mine["m"].mean


def test_restore_tells_apart_keys_that_join_to_one_name(path):
    save(path, {"a.b": 1.0, "a": {"b": 2.0}})
    flat, nested = ad.Variable(0.0), ad.Variable(0.0)
    restore(path, {"a": {"b": nested}, "a.b": flat})
    assert (flat.numpy(), nested.numpy()) == (1.0, 2.0)


def test_restore_fills_a_nest_from_the_dotted_names_of_another_program(path):
    safetensors.numpy.save_file({"layers.0.weight": np.float32([1, 2])}, path)
    weight = ad.Variable(np.zeros(2, np.float32))
    restore(path, {"layers": [{"weight": weight}]})
    assert_identical(weight.numpy(), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({}, "'b' is in the file only"),
        ({"b": np.zeros(3), "c": ad.Variable(0.0)}, "'c' is missing from the file"),
        ({"b": ad.Variable(np.zeros(4))}, r"'b' has shape \(3,\) in the file and \(4,\) here"),
        ({"b": ad.Variable(np.zeros(3, "f"))}, "'b' has dtype float64 in the file and float32"),
        ({"b": np.broadcast_to(0.0, 3)}, "'b' is a read-only array"),
        ({"b": object()}, "'b' is a object"),
    ],
)
def test_a_mismatch_changes_no_variable(path, others, cause):
    save(path, {"a": np.ones(2), "b": np.ones(3)})
    first = ad.Variable(np.zeros(2))
    with pytest.raises(ad.AutodiffError, match=cause):
        restore(path, {"a": first, **others})
    assert not first.numpy().any()


def test_the_reader_describes_values_as_they_were_saved(path):
    save(path, {"z": np.ones((2, 3), complex), "a": [np.float16([1])]})
    with CheckpointReader(path) as reader:
        assert reader.names() == ["a.0", "z"]
        assert reader.shapes() == {"a.0": (1,), "z": (2, 3)}
        assert reader.dtypes() == {"a.0": np.float16, "z": np.complex128}
        assert reader.has_tensor("z")
        assert not reader.has_tensor("a")
        with pytest.raises(ad.AutodiffError, match=r"(?s)no tensor named 'a\.1'.*a\.0"):
            reader.get_tensor("a.1")
