"""Files that others wrote, files that are broken, and saves that fail."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import safetensors.numpy

import autodiff as ad
from autodiff.checkpoint import CheckpointReader, load, restore, save

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tensor(dtype, shape, start, stop):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def complex_as(dtype):
    metadata = {"autodiff.dtypes": json.dumps({"z": dtype})}
    return {"__metadata__": metadata, "z": tensor("F64", [2], 0, 16)}


def test_a_file_from_another_program_loads_as_a_dict(path):
    theirs = {"h.0.w": np.float16([[1.5, -2]]), "ids": np.arange(3), "on": np.array(True)}
    safetensors.numpy.save_file(theirs, path, {"format": "pt"})
    ours = load(path)
    assert list(ours) == sorted(theirs)
    for name, array in theirs.items():
        np.testing.assert_array_equal(ours[name], array, strict=True)


def test_bfloat16_is_read_as_float32_and_float8_is_refused(path):
    header = {"half": tensor("BF16", [2, 2], 0, 8), "quarter": tensor("F8_E4M3", [1], 8, 9)}
    path.write_bytes(file_of(header, bytes.fromhex("803f 20c0 807f 4940 38")))
    reader = CheckpointReader(path)
    assert reader.dtypes() == {"half": np.float32, "quarter": "F8_E4M3"}
    expected = np.float32([[1, -2.5], [np.inf, 3.140625]])
    np.testing.assert_array_equal(reader.get_tensor("half"), expected, strict=True)
    with pytest.raises(ad.AutodiffError, match="F8_E4M3"):
        reader.get_tensor("quarter")


def test_one_tensor_is_read_without_the_rest(path):
    save(path, {"large": np.zeros(1_000_000), "small": np.ones(3)})
    tracemalloc.start()
    try:
        small = CheckpointReader(path).get_tensor("small")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert small.tolist() == [1, 1, 1]
    assert peak < 1_000_000


def test_a_chained_url_is_read(path):
    save(path, {"w": np.arange(3)})
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(path, "inner")
    assert load(f"zip://inner::file://{path.with_suffix('.zip')}")["w"].tolist() == [0, 1, 2]


@posix_only
def test_a_reader_keeps_its_file_through_a_save(path):
    save(path, {"w": np.ones(10_000)})
    with CheckpointReader(path) as reader:
        save(path, {"v": np.zeros(5), "w": np.zeros(10_000)})
        assert reader.get_tensor("w").all()


def test_a_file_cut_anywhere_is_refused_and_changes_nothing(path):
    save(path, [np.ones(2), np.ones(3)])
    whole = path.read_bytes()
    variables = [ad.Variable(np.zeros(2)), ad.Variable(np.zeros(3))]
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ad.AutodiffError, match="cut short"):
            restore(path, variables)
    assert not any(variable.numpy().any() for variable in variables)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"w": np.ones(2)}), "not a safetensors file"),
        (b"version https://git-lfs.example/spec/v1\n", "not a safetensors file"),
        (b"\4\0\0\0\0\0\0\0{]]]", "damaged: its header"),
        (file_of({"w": 3}), "damaged: its header"),
        (file_of({"w": tensor("F32", [3], 0, 4)}, bytes(4)), "has 4 bytes"),
        (file_of({"w": tensor("F32", [-1, -1], 0, 4)}, bytes(4)), "has the shape"),
        (file_of(dict.fromkeys("vw", tensor("U8", [1], 0, 1)), bytes(1)), "overlap"),
        *[
            (file_of(complex_as(dtype), bytes(16)), "is not a dtype")
            for dtype in (",c16", "<f16", "<c8", "<a16")
        ],
        (file_of({}, bytes(4)), "4 bytes after its last tensor"),
        (file_of({"__metadata__": {"autodiff.tree": "[1]"}}), "pytree does not fit"),
        (file_of({"__metadata__": {"autodiff.version": "2"}, "w": 3}), "version 2, which is newer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ad.AutodiffError, match=cause) as caught:
        load(path)
    assert path.name in str(caught.value)
    assert "load(path)" in str(caught.value)


@pytest.mark.parametrize("flip", [1, 3, 0x20, 0xFF])
def test_a_change_to_any_byte_is_refused_and_changes_nothing(flip):
    def nest(number):
        tied = ad.Variable(np.full(2, number))
        return {"a": tied, "b": tied, "z": np.array([number * 1j]), "on": True, "note": "é"}

    url, variables = "memory://flipped.safetensors", nest(0.0)
    save(url, nest(1.5))
    store = fsspec.filesystem("memory")
    whole = store.cat_file(url)
    for place, byte in enumerate(whole):
        store.pipe_file(url, whole[:place] + bytes([byte ^ flip]) + whole[place + 1 :])
        with pytest.raises(ad.AutodiffError):
            restore(url, variables)
    assert not variables["a"].numpy().any() and not variables["z"].any()


def test_a_reader_refuses_only_the_damaged_tensor(path):
    save(path, {"v": np.full(3, 2.0), "w": np.ones(3)})
    path.write_bytes(path.read_bytes().replace(np.ones(3).tobytes(), np.zeros(3).tobytes()))
    with CheckpointReader(path) as reader:
        assert reader.get_tensor("v").tolist() == [2, 2, 2]
        with pytest.raises(ad.AutodiffError, match="'w' does not match its checksum"):
            reader.get_tensor("w")


def test_names_that_are_tied_here_need_equal_values(path):
    save(path, {"a": np.ones(2), "b": np.full(2, 2.0), "c": np.ones(2)})
    tied, free, memory = ad.Variable(np.zeros(2)), np.zeros(2), np.zeros(4)
    for a, b in [(tied, tied), (memory[:2], memory[:2]), (memory[:2], memory[2:0:-1])]:
        with pytest.raises(ad.AutodiffError, match="is tied to another name"):
            restore(path, {"c": free, "a": a, "b": b})
    assert not tied.numpy().any() and not free.any() and not memory.any()
    restore(path, {"a": tied, "b": free, "c": tied})
    assert tied.numpy().tolist() == [1, 1]
    restore(path, {"a": memory[::2], "b": memory[1::2], "c": memory[2::-2]})
    assert memory.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
@pytest.mark.parametrize("saved_through_it", [True, False])
def test_a_cache_gives_the_latest_checkpoint(path, cache, saved_through_it):
    url = f"{cache}::{path.as_uri()}"
    for step, size in enumerate([3, 3, 10_000, 2]):
        save(url if saved_through_it else path, np.full(size, step))
        for _ in range(2):
            assert load(url).tolist() == [step] * size


def test_a_cache_serves_its_copy_when_the_store_is_out_of_reach(path):
    url = f"simplecache::{path.as_uri()}"
    for step in (1, 2):
        save(url, step)
        load(url)
    path.unlink()
    assert load(url) == 2


def test_a_missing_file_raises_what_open_raises(path):
    with pytest.raises(FileNotFoundError):
        load(path)


def python(program, path):
    prelude = "import sys, numpy as np, autodiff as ad; path = sys.argv[1]\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + program, path],
        cwd=Path(ad.__file__).parents[1],
        stdout=subprocess.PIPE,
        text=True,
    )


# Past this limit a write fails as on a full disk. Python ignores the signal that comes with it.
LIMITED = """
import resource, signal, fsspec, safetensors.numpy
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
signal.signal(signal.SIGXFSZ, signal.{})
try:
    ad.checkpoint.save(path, np.zeros(100_000))
except OSError as error:
    print(error)
"""


@posix_only
def test_a_full_disk_leaves_the_old_file_and_no_other(path):
    save(path, "old")
    assert "could not be written" in python(LIMITED.format("SIG_IGN"), path).communicate()[0]
    assert load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_death_inside_the_write_leaves_the_old_file(path):
    save(path, "old")
    process = python(LIMITED.format("SIG_DFL"), path)
    process.communicate()
    assert process.returncode == -signal.SIGXFSZ
    assert load(path) == "old"


@posix_only
def test_the_file_is_whole_at_every_moment_and_after_a_kill(path):
    program = "for step in range(10**6):\n"
    program += "    ad.checkpoint.save(path, [step, np.full(200_000, step)]); print(flush=True)"
    steps_seen = set()

    def check():
        step, values = load(path)
        assert (values == step).all()
        steps_seen.add(step)

    with python(program, path) as process:
        try:
            process.stdout.readline()
            deadline = time.monotonic() + 30
            while len(steps_seen) < 10 and time.monotonic() < deadline:
                check()
        finally:
            process.kill()
    check()
    assert len(steps_seen) >= 10


@posix_only
def test_a_save_keeps_links_and_permissions(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("latest")
    ordinary.touch()
    save(path, 1)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    save(link, 2)
    assert (load(path), path.stat().st_mode & 0o777) == (2, 0o640)


@pytest.mark.parametrize("package", ["safetensors", "fsspec"])
def test_without_the_extra_the_error_gives_the_install_command(path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ad.AutodiffError, match=r'pip install "autodiff-tape\[checkpoint\]"'):
        save(path, 1.0)
