"""Stock models take the CPU's training step on CUDA tensors, on a card or on the pretended one."""

import pytest
from cases import ROOT

pytestmark = pytest.mark.clients


ON_KERNELS = ["PSANet", "Mask R-CNN", "RetinaNet", "DCNv2 backbone", "Deformable DETR"]
ON_KERNELS += ["Oriented R-CNN", "Mask R-CNN, float16", "RetinaNet, float16"]
ON_KERNELS += ["DCNv2 backbone, float16", "Deformable DETR, float16"]


@pytest.mark.parametrize("name", [*ON_KERNELS, "Part-A2"])
def test_a_training_step(name, python, data):
    staging = "0" if name in ON_KERNELS else "1"
    python(ROOT / "tests/clients/gpu_step.py", name, data / "kitti", OPSC_HOST_FALLBACK=staging)
