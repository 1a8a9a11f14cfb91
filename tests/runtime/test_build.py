"""setup.py's choice of variants, and its reuse of objects."""

import os
import runpy
import shutil

import pytest
from cases import ROOT

pytestmark = pytest.mark.native


@pytest.fixture
def build(monkeypatch):
    pytest.importorskip("setuptools")
    monkeypatch.chdir(ROOT)
    return runpy.run_path("setup.py")


def test_a_universal_build_gives_x86_flags_to_the_x86_half_alone(build):
    choose = build["flags_by_instruction_set"]
    both = choose(["clang", "-arch", "arm64", "-arch", "x86_64"])
    assert both["avx2"] == ["-Xarch_x86_64", "-mavx2", "-Xarch_x86_64", "-mfma"]
    assert list(choose(["clang", "-arch", "arm64"])) == ["baseline"]


@pytest.mark.parametrize(
    ("source", "copies"),
    [("points/assign_slots.c", 1), ("boxes/nms.c", 4), ("losses/focal_loss.c", 6)],
)
def test_a_kernel_gets_the_variants_that_it_asks_for(build, source, copies):
    isas = {name: [] for name in build["INSTRUCTION_SETS"]}
    assert len(list(build["variants_of"](f"csrc/kernels/{source}", isas))) == copies


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a compiler")
def test_an_object_is_rebuilt_only_after_a_change(build, tmp_path, capsys):
    folder = tmp_path / "a folder"
    folder.mkdir()
    (folder / "a.h").write_text("int a;\n")
    (folder / "a.c").write_text('#include "a.h"\n')

    def compiles(*flags):
        build["compile_if_stale"](["cc", "-c", *flags], str(folder / "a.c"), folder / "a.o")
        return bool(capsys.readouterr().out)

    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert compiles() and not compiles()
    assert compiles("-O1") and not compiles("-O1")
    (folder / "a.h").touch()
    assert compiles("-O1")
