import pytest

from autodiff.compiler.kernels import llvm

pytest.register_assert_rewrite("tests.compiler.ir_text")

MISSING = {
    "host": (),
    "avx2": ("avx512",),
    "avx": ("avx512", "avx2", "fma"),
    "sse": ("avx", "fma", "f16c"),
}


@pytest.fixture(scope="module", params=MISSING)
def processor(request):
    """Compile for this processor, or as if it were an older one. The value numbers them."""
    older = llvm.Processor(without=MISSING[request.param])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "host", lambda: older)
        yield list(MISSING).index(request.param)
