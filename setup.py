"""Compiles each kernel once for every instruction set and dtype, into one abi3 module."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# csrc/runtime/dispatch.h lists the same names.
INSTRUCTION_SETS = {"baseline": [], "avx2": ["-mavx2", "-mfma"]}
DTYPES = {"f32": "32", "f64": "64"}

# Contraction is off because a fused a*b - c*d of equal products is not 0.
FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"]
FLAGS += shlex.split(os.environ.get("CFLAGS", ""))  # last, so that the builder's choices win
KERNELS = sorted(glob("csrc/kernels/*/*.c"))


class BuildVariants(build_ext):
    def build_extension(self, ext: Extension) -> None:
        names = list(INSTRUCTION_SETS) if self.plat_name.endswith("x86_64") else ["baseline"]
        if "avx2" in names:
            ext.define_macros.append(("HAVE_AVX2_KERNELS", None))

        def compile_variant(isa: str, dtype: str) -> list[str]:
            return self.compiler.compile(
                KERNELS,
                output_dir=os.path.join(self.build_temp, f"{dtype}_{isa}"),
                macros=[("VARIANT", f"{dtype}_{isa}"), ("REAL_BITS", DTYPES[dtype])],
                include_dirs=["csrc"],
                extra_postargs=FLAGS + INSTRUCTION_SETS[isa],
            )

        with ThreadPoolExecutor() as pool:
            builds = [pool.submit(compile_variant, isa, dtype) for isa in names for dtype in DTYPES]
        ext.extra_objects = [path for build in builds for path in build.result()]
        super().build_extension(ext)


setup(
    ext_modules=[
        Extension(
            "opsc._opsc",
            sources=sorted(glob("csrc/python/*.c") + glob("csrc/runtime/*.c")),
            depends=KERNELS + glob("csrc/**/*.h", recursive=True),
            include_dirs=["csrc"],
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=[*FLAGS, "-isystem", numpy.get_include()],
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildVariants},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
