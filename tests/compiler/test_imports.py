"""The back end knows nothing of tracing, guards or the tape: it imports only the IR."""

import pytest

from tests.compiler.tools import run_script
from tests.test_architecture import ROOT, imports_of

BACK_END = ["ir", "kernels", "passes", "lowering", "runtime"]
SUBSET = ("autodiff.staging.subset", "autodiff.compiler.routines")  # a notation, and its translator


@pytest.mark.parametrize("package", BACK_END)
def test_the_back_end_imports_only_the_ir(package):
    allowed = tuple(
        f"autodiff.compiler.{name}" for name in (["ir"] if package == "ir" else BACK_END)
    )
    allowed += SUBSET * (package != "ir")
    paths = list((ROOT / "autodiff" / "compiler" / package).glob("*.py"))
    ours = {name for path in paths for name in imports_of(path) if name.startswith("autodiff")}
    assert ours
    assert [name for name in ours if not name.startswith(allowed)] == []


def test_lowerings_are_loaded_when_they_are_needed(tmp_path):
    script = """
        import pkgutil, sys

        def unloaded():
            from autodiff.compiler import lowering

            names = [module.name for module in pkgutil.iter_modules(lowering.__path__)]
            return sum(f"{lowering.__name__}.{name}" not in sys.modules for name in names)

        ad.jit(np.sin)(1.0)
        print(unloaded() > 5)
        ad.jit(lambda x: np.any(x) + x)(np.ones(3))
        print(unloaded())
    """
    assert run_script(tmp_path, script).split() == ["True", "0"]
