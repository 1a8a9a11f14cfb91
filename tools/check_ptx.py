"""Assembles the PTX of every GPU kernel with NVIDIA's ptxas, and fails if one spills too much.

It needs PyPI's ziglang and nvidia-cuda-nvcc-cu12.
"""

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
# The bytes that each thread may spill, for each target. Others may spill none. These came with
# the choice of tiles and blocks, so more is a regression.
SPILLS = {
    "deep_backward_f32": (12, 4, 0),
    "long_forward_f32": (160, 184, 84),
    "short_forward_f32": (28, 0, 0),
    "mark_near_points_f64": (36, 20, 16),
    "pool_boxes_f32": (72, 40, 20),
    "pool_boxes_f64": (96, 64, 28),
    "gather_gradients_f64": (48, 36, 52),
    "pairs_forward_f32": (64, 64, 100),
    "pairs_forward_f64": (84, 72, 84),
    "pairs_backward_f32": (104, 104, 104),
    "pairs_backward_f64": (116, 116, 116),
}
REPORT = r"for (\w+)_gpu\n\s+\d+ bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+) registers"


def assembled(module: gpu_build.Module, target: int) -> list[tuple[str, int, int, int]]:
    """Each kernel's name, with the target, its registers and its spills."""
    architecture = max(a for a in module.architectures if a <= target)
    command = [*gpu_build.ptx_command(module, architecture), str(module.source), "-o", "-"]
    ptx = gpu_build.finished(subprocess.check_output(command, text=True))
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
    return [(name, target, int(registers), int(spills)) for name, spills, registers in found]


def main() -> int:
    jobs = [(module, target) for module in gpu_build.modules() for target in TARGETS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = sorted(row for rows in pool.map(assembled, *zip(*jobs)) for row in rows)
    regressions = 0
    for name, target, registers, spills in rows:
        allowed = SPILLS.get(name, (0, 0, 0))[TARGETS.index(target)]
        verdict = f", above {allowed}: A REGRESSION" * (spills > allowed)
        print(f"{name} for sm_{target}: {registers} registers, {spills} bytes spilled{verdict}")
        regressions += spills > allowed
    return int(bool(regressions))


if __name__ == "__main__":
    sys.exit(main())
