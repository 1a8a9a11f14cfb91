"""Live comparison with the CPU kernels of mmcv, torchvision and spconv. See `.ci/frameworks`."""

import functools
import importlib
import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest
from cases import ROOT, as_tuple
from records import RECORDS
from records.sparse import random_sites

import opsc
from opsc.testing import check

pytestmark = pytest.mark.peers


# The cases on which a peer is wrong. docs/mmcv.md and docs/torchvision.md say how.
WRONG = {
    ("mmcv", "bbox_overlaps"): "no area",
    ("mmcv", "bezier_align"): "level text",
    ("mmcv", "box_iou_quadri"): "^(?!.*(21x8|collinear|empty))",  # all but rectangles
    ("mmcv", "deform_conv2d"): "empty input|67 images",
    ("mmcv", "modulated_deform_conv2d"): "empty input",
    ("mmcv", "nms_rotated"): "equal to the threshold",
    ("torchvision", "bbox_overlaps"): "no area",
    ("torchvision", "deform_conv2d"): "no offsets",
    ("torchvision", "modulated_deform_conv2d"): "no offsets",
}


def fault_of(case, peer):
    """What `check` says of the peer's kernel: "" if it passes, and None if it has none."""
    import torch

    def candidate(*args, **kwargs):
        given = inspect.signature(case.function).bind(*args, **kwargs).arguments
        return peer(*[given[key] for key in case.arrays], **case.mmcvs_options)

    inputs = case.inputs(np.float32).items()
    tensors = [torch.tensor(a, requires_grad=key in case.record.gradients) for key, a in inputs]
    own = case.given or SimpleNamespace(name=case, args=(), kwargs=case.arrays | case.options)
    try:
        if (first := as_tuple(peer(*tensors, **case.mmcvs_options))[0]) is None:
            return None
        options = {"dtype": "float32", "wrt": None if first.requires_grad else (), "ties": "any"}
        check(candidate, case.function, cases=[own], framework="torch", **options)
    except (AssertionError, ValueError) as error:
        return repr(error)
    return ""


def compare(record, library):
    peer = functools.partial(getattr(record, library), importlib.import_module(f"{library}.ops"))
    faults = {c: fault_of(c, peer) for c in record.cases if c.mmcvs_options is not None}
    assert "" in faults.values()
    pattern = WRONG.get((library, record.name), "^$")
    for case, fault in faults.items():
        assert fault is None or bool(fault) == bool(re.search(pattern, repr(case))), (case, fault)


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.mmcv], ids=repr)
def test_mmcv(record):
    kernel = importlib.import_module("mmcv._ext").psamask_forward
    assert inspect.isbuiltin(kernel), "install() has run, so this would compare opsc with itself"
    compare(record, "mmcv")


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.torchvision], ids=repr)
def test_torchvision(record):
    compare(record, "torchvision")


@pytest.mark.parametrize("kernel", [1, 3, (3, 1, 1)])
@pytest.mark.parametrize(
    ("kind", "stride"), [("SubMConv3d", 1), ("SparseConv3d", 1), ("SparseConv3d", 2)]
)
def test_spconv_weights_by_the_recipe_in_the_docs(kind, stride, kernel, random):
    import spconv.pytorch as spconv
    import torch

    import opsc.torch

    torch.set_num_threads(1)  # on more, spconv's CPU build gives wrong rows
    theirs, ours = (
        getattr(m, kind)(4, 6, kernel, stride, bias=False) for m in (spconv, opsc.torch)
    )
    recipe = {}
    exec(
        re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/operators/sparse.md").read_text())[-1],
        recipe,
    )
    ours.load_state_dict(recipe["converted"](ours, theirs.state_dict()))
    arguments = torch.randn(40, 4), torch.tensor(random_sites(random, 40, (5, 6, 7))), [5, 6, 7], 2
    with torch.no_grad():
        expected = theirs(spconv.SparseConvTensor(*arguments))
        found = ours(opsc.torch.SparseConvTensor(*arguments))
    torch.testing.assert_close(found.dense(), expected.dense())


def test_spconv_saves_networks_that_the_stand_in_runs(python):
    arguments = ROOT / "tests/spconv_networks.py", "saved.pt"
    # spconv has an OpenMP of its own, whose threads race on repeated sites.
    assert python(*arguments, OMP_NUM_THREADS="1") == "29 spconv\n"
    assert python("-m", "opsc", "run", *arguments) == "29 opsc\n"


def test_torchvision_equals_the_calls_in_its_page(random):
    """The rows of docs/torchvision.md that no record compares in this form."""
    import torch
    from torchvision import ops

    def same(ours, function, *arrays, **options):
        tensors = [torch.tensor(a) if isinstance(a, np.ndarray) else a for a in arrays]
        np.testing.assert_allclose(ours, function(*tensors, **options), rtol=1e-5)

    image, rois = random.random((1, 2, 9, 9)), np.array([[0, 1.3, 2, 14, 11]])
    ours = opsc.roi_align(image, rois, 3, 0.5, 0, aligned=False)
    same(ours, ops.roi_align, image, rois, 3, 0.5, -1)
    logits, classes = random.standard_normal((4, 3)), np.arange(4)
    ours = opsc.sigmoid_focal_loss(logits, classes, None, 1.5, 0.3, "none")
    same(ours, ops.sigmoid_focal_loss, logits, np.eye(4)[:, :3], 0.3, 1.5)
    centres, sizes = random.uniform(1, 3, (2, 2, 5, 2))
    ours = opsc.rotated_iou_loss(*np.dstack([centres, sizes, np.zeros((2, 5))]), "diou")
    same(ours, ops.distance_box_iou_loss, *np.dstack([centres - sizes / 2, centres + sizes / 2]))
