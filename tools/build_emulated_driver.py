"""Writes FOLDER/libcuda.so.1, which runs opsc's GPU kernels on the CPU. It needs gcc on Linux.

With FOLDER on LD_LIBRARY_PATH, the installed opsc uses it in place of NVIDIA's driver.
"""

import argparse
import os
import platform
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_build

EMULATOR = Path(__file__).with_name("emulator")
# A GPU faults on a misaligned address, which a CPU would forgive.
ALIGNMENT = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
# The stack is left out, as the sanitizer does not know that the fibers switch it.
ADDRESSES = ["-g1", "-fsanitize=address", "--param", "asan-stack=0"]


def build(folder: Path, sanitize: bool = False) -> None:
    common = ["gcc", *gpu_build.KERNEL_FLAGS, f"-I{gpu_build.CSRC}", "-fPIC", "-O1", "-Wno-psabi"]
    common += ["-mfma"] * (platform.machine() == "x86_64")
    checks = ALIGNMENT + ADDRESSES * sanitize
    jobs = [
        [*checks, *module.flags, "-DEMULATED", f"-DGPU_ARCH={architecture}", str(module.source)]
        for module in gpu_build.modules()
        for architecture in module.architectures
    ]
    # A fiber's registers are lost at a switch, which gcc does not see when it looks across calls.
    jobs += [["-O2", "-fno-ipa-ra", str(source)] for source in EMULATOR.glob("*.c")]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [f"{work}/{number}.o" for number in range(len(jobs))]
        commands = [[*common, *job, "-c", "-o", name] for job, name in zip(jobs, objects)]
        list(pool.map(subprocess.check_call, commands))
        linking = ["-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic", "-pthread", "-ldl", "-lm"]
        subprocess.check_call(["gcc", *objects, *linking, "-o", folder / "libcuda.so.1"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sanitize", action="store_true", help="for a process that preloads ASan")
    build(**vars(parser.parse_args()))
