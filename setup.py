"""Compiles each kernel once for each of its variants, GPUs among them, into one abi3 module."""

import hashlib
import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Each one's vector size in bytes, and its flags. csrc/runtime/dispatch.h has the same names.
INSTRUCTION_SETS = {
    "baseline": (16, []),
    "avx2": (32, ["-mavx2", "-mfma"]),
    "avx512": (64, ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]),
}
# What a kernel's header may ask for: the largest vector in bytes, and the dtypes' bits.
VARIANTS = {
    "ONE_COPY": (16, [32]),
    "UP_TO_256_BITS": (32, [32, 64]),
    "UP_TO_512_BITS": (64, [32, 64]),
}

# Contraction is off because a fused a*b - c*d of equal products is not 0.
FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread", "-Icsrc"]
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Python has none
# Given last, so that they win. shlex would take Windows' separator for an escape.
BUILDERS_FLAGS = shlex.split(os.environ.get("CFLAGS", "").replace(os.sep, "/"))
SOURCES = glob("csrc/kernels/*/*.c") + glob("csrc/primitives/**/*.c", recursive=True)
KERNELS = sorted(source for source in SOURCES if not source.endswith("_gpu.c"))
MODULE = sorted(glob("csrc/python/*.c") + glob("csrc/runtime/**/*.c", recursive=True))
GPU = runpy.run_path("tools/gpu_build.py")


def macros_of(compiler: list[str]) -> str:
    """They tell its target, which need not be this machine."""
    if "-arch" in compiler:  # Apple's builds several at once
        return "__APPLE__ " + "__x86_64__" * ("x86_64" in compiler)
    return subprocess.check_output([*compiler, "-dM", "-E", "-xc", os.devnull], text=True)


def flags_by_instruction_set(compiler: list[str]) -> dict[str, list[str]]:
    is_x86 = "__x86_64__" in macros_of(compiler)
    prefix = ["-Xarch_x86_64"] * ("-arch" in compiler)  # of several targets, one may see x86 flags
    return {
        name: [word for flag in flags for word in (*prefix, flag)]
        for name, (_, flags) in INSTRUCTION_SETS.items()
        if is_x86 or name == "baseline"
    }


def variants_of(source: str, isas: dict[str, list[str]]) -> Iterator[tuple[str, list[str]]]:
    """The name and flags of each copy that the source's own header asks for."""
    header = Path("csrc", re.findall(r'#include "(.*)"', Path(source).read_text("utf-8"))[0])
    (asked,) = set(re.findall(rf"({'|'.join(VARIANTS)})\);", header.read_text("utf-8")))
    largest, dtypes = VARIANTS[asked]
    for isa, flags in isas.items():
        size = INSTRUCTION_SETS[isa][0]
        for bits in dtypes if size <= largest else []:
            name = f"f{bits}_{isa}"
            yield (
                name,
                [f"-DVARIANT={name}", f"-DREAL_BITS={bits}", f"-DVECTOR_BYTES={size}", *flags],
            )


def compile_if_stale(command: list[str], source: str, target: Path) -> str:
    """An object is current if it came from this command, and after all the files that it read."""
    record, rule = target.with_suffix(".command"), target.with_suffix(".d")
    recipe = ascii(command)
    if target.suffix == ".ptx":  # pip puts the same zig into a new folder for each build
        recipe = version("ziglang") + ascii([word for word in command if "ziglang" not in word])
    if target.exists() and record.exists() and record.read_text("ascii") == recipe:
        names = re.findall(r"(?:\\ |\S)+", os.fsdecode(rule.read_bytes()))[1:]
        read = [Path(name.replace("\\ ", " ")) for name in names if name != "\\"]
        if all(path.exists() and path.stat().st_mtime < target.stat().st_mtime for path in read):
            return str(target)
    print(f"compiling {target}\n", end="", flush=True)  # in one piece, as threads share it
    target.parent.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    subprocess.run([*command, "-MMD", source, "-o", target], check=True)
    record.write_text(recipe, "ascii")
    return str(target)


def embed_ptx(module: Any, folder: Path) -> str:
    """Compiles a module for the GPU, and returns a C source that holds the result."""
    texts, source = [], folder / f"{module.name}.c"
    for architecture in module.architectures:
        target = folder / f"{module.name}_{architecture}.ptx"
        compile_if_stale(GPU["ptx_command"](module, architecture), str(module.source), target)
        texts.append(target.read_text("utf-8"))
    text = GPU["as_c"](module, texts)
    if not source.exists() or source.read_text("utf-8") != text:
        source.write_text(text, "utf-8")
    return str(source)


class BuildVariants(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if sys.platform == "win32":
            windows = runpy.run_path("tools/windows_build.py")
            objects = self.compile_all([*windows["compiler"](), *FLAGS])
            windows["link"](objects, self.library_dirs, Path(self.get_ext_fullpath(ext.name)))
        else:
            ext.extra_objects = self.compile_all([*self.compiler.compiler_so, *FLAGS])
            self.force = True  # only the link is left, and the objects may be another compiler's
            super().build_extension(ext)

    def compile_all(self, compiler: list[str]) -> list[str]:
        isas = flags_by_instruction_set(compiler)
        python = [f"-I{folder}" for folder in self.include_dirs]
        python += ["-isystem", numpy.get_include()]
        python += ["-DPy_LIMITED_API=0x030A0000"] * STABLE_ABI
        jobs = [(source, *variant) for source in KERNELS for variant in variants_of(source, isas)]
        jobs += [(source, "module", python) for source in MODULE]
        # Not in build_temp, which pip throws away after an editable install.
        folder = Path("build/objects", hashlib.sha256(repr(compiler).encode()).hexdigest()[:8])

        def build(job: tuple[str, str, list[str]]) -> str:
            source, variant, flags = job
            target = (folder / variant / source).with_suffix(".o")
            return compile_if_stale([*compiler, *flags, *BUILDERS_FLAGS, "-c"], source, target)

        modules = [] if "__APPLE__" in macros_of(compiler) else list(GPU["modules"]())
        with ThreadPoolExecutor(self.parallel or os.cpu_count()) as pool:
            embedded = pool.map(lambda module: embed_ptx(module, Path("build/ptx")), modules)
            for module, ptx in zip(modules, embedded):
                variant = f"{module.dtype}_gpu"
                jobs.append((str(module.source), variant, module.host_flags))
                jobs.append((ptx, variant, []))
            return list(pool.map(build, jobs))


if __name__ == "__main__":
    setup(
        ext_modules=[
            Extension(
                "opsc._opsc",
                sources=[],
                extra_link_args=["-pthread"],
                libraries=["m", "dl"],
                py_limited_api=STABLE_ABI,
            )
        ],
        cmdclass={"build_ext": BuildVariants},
        options={"bdist_wheel": {"py_limited_api": "cp310"}} if STABLE_ABI else {},
    )
