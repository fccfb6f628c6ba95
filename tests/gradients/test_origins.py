"""Whose code a file holds, however Python and its packages were installed."""

import shutil
import sys
from pathlib import Path

import scipy

from gradients.origins import INSTALLED, USER, file_origin
from tests.scripts import run_script


def test_a_package_in_a_folder_of_its_own_is_installed(tmp_path, monkeypatch):
    store, project = tmp_path / "store", tmp_path / "project"
    for folder in (store / "mesh-1.0.dist-info", project / "model.egg-info"):
        folder.mkdir(parents=True)
        monkeypatch.syspath_prepend(folder.parent)
    assert file_origin[str(store / "mesh" / "relax.py")] == INSTALLED
    assert file_origin[str(tmp_path / "3x9-mesh/lib/python3.13/site-packages/mesh.py")] == INSTALLED
    assert file_origin[str(store / "script.py")] == USER
    assert file_origin[str(project / "model" / "loss.py")] == USER


def test_a_folder_whose_name_only_begins_like_the_library_is_the_users():
    assert file_origin[f"{Path(shutil.__file__).parent}-notes/model.py"] == USER


def test_a_linked_prefix_and_scipy_apart_from_numpy(tmp_path):
    """Homebrew's sysconfig names a link to the folder that modules load from."""
    (tmp_path / "opt").symlink_to(sys.base_prefix)
    (tmp_path / "site").mkdir()
    for folder in Path(scipy.__file__).parents[1].glob("scipy*"):
        (tmp_path / "site" / folder.name).symlink_to(folder)
    source = """
import collections, os, sys
here = os.path.dirname(__file__)
sys.base_prefix = sys.base_exec_prefix = os.path.join(here, "opt")
sys.modules.pop("sysconfig", None)
sys.path.insert(0, os.path.join(here, "site"))
import autodiff as ad
from gradients.origins import NUMERIC, INSTALLED, USER, file_origin

assert ad.grad(lambda x: collections.OrderedDict(a=x)["a"] ** 2)(2.0) == 4
import scipy.special
assert scipy.__file__.startswith(here)
assert file_origin[scipy.special.__file__] == NUMERIC
assert file_origin[collections.__file__] == INSTALLED
assert file_origin[__file__] == USER
"""
    run_script(tmp_path, source)
