"""Assembles the PTX of every GPU kernel with NVIDIA's ptxas, and fails if one spills too much.

It needs PyPI's ziglang and nvidia-cuda-nvcc-cu12.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import gpu_build

TARGETS = 75, 90, 120
# The bytes that a thread may spill on any target, in one dtype or in all. Others may spill none.
# These came with the choice of tiles and blocks, so more is a regression.
SPILLS = {
    "deep_backward_f32": 12,
    "long_forward_f32": 184,
    "short_forward_f32": 28,
    "mark_near_points_f64": 36,
    "pool_boxes": 96,
    "gather_gradients_f64": 52,
    "pairs_forward": 100,
    "pairs_backward": 116,
    "overlap_rotated": 128,
    "suppress_rotated": 184,
    "suppress_upright_f32": 8,
    "sort_into_runs_f32": 168,
    "differentiate_points": 88,
    "gather_from_lists_f64": 8,
    "gather_from_marks_f32": 60,
    "pool_rotated": 52,
    "spread_packets": 28,
    "convolve_32_f32": 52,
    "convolve_64_f32": 24,
    "sample_clouds_f32": 24,
    "sum_plain_terms_f32": 8,
}
# Of a thread's own arrays. A kernel that chooses between two addresses in its job gets a copy of
# that job for each thread, which shows here.
LOCAL_BYTES, MORE_LOCAL_BYTES = 256, {"sort_vertices_gpu.c": 1024}
REPORT = r"for (\w+)_gpu\n\s+\d+ bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+) registers"


@functools.cache
def compiled(module: gpu_build.Module, architecture: int) -> str:
    command = [*gpu_build.ptx_command(module, architecture), str(module.source), "-o", "-"]
    return gpu_build.finished(subprocess.check_output(command, text=True))


def assembled(module: gpu_build.Module, target: int) -> list[tuple[str, int, int, int]]:
    """Each kernel's name, with the target, its registers and its spills."""
    ptx = compiled(module, max(a for a in module.architectures if a <= target))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx, "utf-8")
        ptxas = next(Path(str(files("nvidia.cuda_nvcc") / "bin")).glob("ptxas*"))
        command = [str(ptxas), f"-arch=sm_{target}", "-v", "kernels.ptx"]
        run = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    found = re.findall(REPORT, run.stderr)
    if run.returncode or len(found) != ptx.count(".entry ") or len(found) != ptx.count(".maxntid"):
        sys.exit(f"{module.name} for sm_{target}:\n{run.stderr}")
    if re.search(r"(atom|red)\.\S*\bf(16|32|64)|\.extern \.func", ptx):
        sys.exit(f"{module.name} has a float atomic, or calls a library")
    local = max(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", ptx)), default=0)
    if local > MORE_LOCAL_BYTES.get(module.source.name, LOCAL_BYTES):
        sys.exit(f"{module.name} keeps {local} bytes for each thread in local memory")
    return [(name, target, int(registers), int(spills)) for name, spills, registers in found]


def main() -> int:
    jobs = [(module, target) for target in TARGETS for module in gpu_build.modules()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = sorted(row for rows in pool.map(assembled, *zip(*jobs)) for row in rows)
    regressions = 0
    for name, target, registers, spills in rows:
        allowed = SPILLS.get(name, SPILLS.get(name.rpartition("_")[0], 0))
        verdict = f", above {allowed}: A REGRESSION" * (spills > allowed)
        print(f"{name} for sm_{target}: {registers} registers, {spills} bytes spilled{verdict}")
        regressions += spills > allowed
    return int(bool(regressions))


if __name__ == "__main__":
    sys.exit(main())
