"""Live comparison with the CPU kernels of mmcv, torchvision and spconv. See `.ci/frameworks`."""

import importlib
import inspect
import re

import numpy as np
import pytest
from cases import ROOT, as_tuple, assert_matches
from records import RECORDS
from records.sparse import random_sites

import opsc

pytestmark = pytest.mark.peers


def compare(record, peer, ops):
    import torch

    compared = 0
    for case in (case for case in record.cases if case.mmcvs_options is not None):
        inputs = case.inputs(np.float32)
        tensors = [torch.tensor(a, requires_grad=k in record.gradients) for k, a in inputs.items()]
        if (theirs := peer(ops, *tensors, **case.mmcvs_options)) is None:
            continue
        theirs = as_tuple(theirs)
        if theirs[0].requires_grad:
            leaves = [tensor for tensor in tensors if tensor.requires_grad]
            theirs += torch.autograd.grad(theirs[0], leaves, torch.tensor(case.grad).float())
        ours = case.run(inputs)[: len(theirs)]
        assert_matches(ours, [tensor.detach().numpy() for tensor in theirs], np.float32, 1e-4)
        compared += 1
    assert compared


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.mmcv], ids=repr)
def test_mmcv(record):
    kernel = importlib.import_module("mmcv._ext").psamask_forward
    assert inspect.isbuiltin(kernel), "install() has run, so this would compare opsc with itself"
    compare(record, record.mmcv, importlib.import_module("mmcv.ops"))


@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.torchvision], ids=repr)
def test_torchvision(record):
    compare(record, record.torchvision, importlib.import_module("torchvision.ops"))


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
