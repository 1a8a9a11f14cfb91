"""detectron2's own tests, with nothing built."""

import re

import pytest

pytestmark = pytest.mark.checkouts

FILES = [
    "layers/test_deformable.py",
    "layers/test_nms_rotated.py",
    "layers/test_roi_align_rotated.py",
    "structures/test_rotated_boxes.py",
]
# Its tests of NMS draw scores without a seed, and fail on a tie.
PYTEST = "import sys, pytest, torch; torch.manual_seed(0); sys.exit(pytest.main(sys.argv[1:]))"


@pytest.mark.parametrize(("device", "passed"), [("cpu", 29), ("cuda", 40)])
def test_its_own_tests_pass(checkout, launch, launch_on_gpu, device, passed):
    run, folder = launch if device == "cpu" else launch_on_gpu, checkout("detectron2")
    files = [folder / "tests" / name for name in FILES]
    printed = run(folder, "-c", PYTEST, "-q", "-p", "no:cacheprovider", *files)
    assert int(re.search(r"(\d+) passed", printed)[1]) == passed
