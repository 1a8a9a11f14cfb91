"""Stock models take the CPU's training step on CUDA tensors, on a card or on the pretended one."""

import pytest
from cases import ROOT

pytestmark = pytest.mark.clients


MODELS = ["PSANet", "Mask R-CNN", "RetinaNet", "DCNv2 backbone", "Deformable DETR"]
MODELS += ["Oriented R-CNN", "Mask R-CNN, float16", "RetinaNet, float16"]
MODELS += ["DCNv2 backbone, float16", "Deformable DETR, float16"]
MODELS += ["Part-A2", "PointPillars", "PV-RCNN", "PointRCNN"]


@pytest.mark.parametrize("name", MODELS)
def test_a_training_step(name, python, data):
    python(ROOT / "tests/clients/gpu_step.py", name, data / "kitti", OPSC_HOST_FALLBACK="0")
