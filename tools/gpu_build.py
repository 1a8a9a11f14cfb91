"""How the GPU sources are compiled. setup.py, the emulated driver and the check of the PTX use it.

csrc/runtime/gpu/kernel.h explains the three ways. The compiler for PTX is the clang in PyPI's
ziglang; tools/windows_build.py says why its version is pinned.
"""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

CSRC = Path(__file__).parents[1] / "csrc"  # relative for setup.py, whose objects are named by it
TURING, AMPERE = 75, 80
# Block memory is cast to many types. A GPU's square root sets no errno.
KERNEL_FLAGS = ["-std=c11", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]


class Module(NamedTuple):
    """One source's kernels for one dtype, which the driver compiles on first use."""

    source: Path
    dtype: str  # "f32", "f64", "f16" or "bf16"
    architectures: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.source.stem}_{self.dtype}_module"

    @property
    def flags(self) -> list[str]:
        bits = 64 if self.dtype == "f64" else 32
        variant = [f"-DVARIANT={self.dtype}_gpu", f"-DREAL_BITS={bits}", "-DVECTOR_BYTES=8"]
        return [*variant, f"-DSTORES_{self.dtype.upper()}", f"-DGPU_MODULE={self.name}"]

    @property
    def host_flags(self) -> list[str]:
        """No function with a GPU's vectors is called there, so their calling convention is moot."""
        return [*self.flags, "-DON_HOST", "-Wno-psabi"]


def _with_gpu_headers(path: Path) -> str:
    text = path.read_text("utf-8")
    return text + "".join(
        _with_gpu_headers(CSRC / name) for name in re.findall(r'#include "(.*_gpu\.h)"', text)
    )


def _dtypes(source: Path) -> list[str]:
    if "_Static_assert(REAL_BITS == 32" in _with_gpu_headers(source):
        return ["f32"]
    stores_halves = "BUILT_FOR(HALVES_TOO);" in source.read_text("utf-8")
    return ["f32", "f64", *["f16", "bf16"] * stores_halves]


def modules() -> Iterator[Module]:
    """A source, or a GPU header of its family, rules out float64 and asks for Ampere's own."""
    for source in sorted(CSRC.glob("**/*_gpu.c")):
        gains = re.search(r"gpu/(copies|extremes)\.h", _with_gpu_headers(source))
        for dtype in _dtypes(source):
            yield Module(source, dtype, (TURING, AMPERE) if gains else (TURING,))


def ptx_command(module: Module, architecture: int) -> list[str]:
    """Less the source and the target. PTX 7.0 is the first that has Ampere's instructions."""
    zig = Path(str(files("ziglang")))
    return [
        *[str(zig / "zig"), "clang", "--target=nvptx64-nvidia-cuda", f"-march=sm_{architecture}"],
        *["--cuda-feature=+ptx70", "-ffreestanding", "-nostdinc", f"-isystem{zig / 'lib/include'}"],
        *[f"-I{CSRC}", f"-I{CSRC / 'runtime/gpu/freestanding'}", f"-DGPU_ARCH={architecture}"],
        *[*KERNEL_FLAGS, *module.flags, "-O3", "-Wall", "-Werror", "-S"],
    ]


def finished(ptx: str) -> str:
    """With each kernel's bounds, which clang left as a comment, and then without comments."""
    bounded = r"\1.maxntid \3\n.minnctapersm \4\n\2"
    ptx = re.sub(r"(\.entry [^{]*)(\{.*?// bounds (\d+) (\d+))", bounded, ptx, flags=re.S)
    lines = (" ".join(line.partition("//")[0].split()) for line in ptx.splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def as_c(module: Module, texts: list[str]) -> str:
    """A source that defines the module, from the PTX for each of its architectures."""
    literals = ["\n".join(map(json.dumps, finished(text).splitlines(True))) for text in texts]
    fields = ",\n".join(literals)
    return f'#include "runtime/gpu/launch.h"\ngpu_module {module.name} = {{\n{fields}}};\n'
