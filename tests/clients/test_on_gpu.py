"""Stock models take the CPU's training step on CUDA tensors, on a card or on the pretended one."""

import pytest
from cases import ROOT

pytestmark = pytest.mark.clients


@pytest.mark.parametrize(
    ("name", "staging"), [("PSANet", "0"), ("Faster R-CNN", "1"), ("Part-A2", "1")]
)
def test_a_training_step(name, staging, python, data):
    python(ROOT / "tests/clients/gpu_step.py", name, data / "kitti", OPSC_HOST_FALLBACK=staging)
