"""What a forward pass keeps for the backward pass."""

import functools
import weakref

import numpy as np
import pytest
from cases import assert_matches, assert_same_bits
from records import ORDINARY

torch = pytest.importorskip("torch")

from torch_cases import adapter, compiles, floats, tensors  # noqa: E402

import opsc.torch  # noqa: E402
from opsc._core.registry import DESCRIPTIONS  # noqa: E402


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=compiles)])
def test_a_training_step_searches_once(compiled, monkeypatch):
    searches, search = [], opsc._opsc.find_hits
    monkeypatch.setattr(opsc._opsc, "find_hits", lambda *a: (searches.append(1), search(*a))[1])
    pool, features = opsc.torch.RoIAwarePool3d(2), torch.rand(9, 3, requires_grad=True)
    pool = torch.compile(pool, fullgraph=True, backend="aot_eager") if compiled else pool
    pool(torch.tensor([[0, 0, 0, 2, 2, 2, 0.0]]), torch.rand(9, 3), features).sum().backward()
    assert len(searches) == 1 and features.grad.sum() == 3


# A maximum that keeps its winners needs no more of its features than a linear operator does.
SHAPE_ALONE = {"roi_align", "roi_pool", "border_align", "dynamic_scatter"}
SHAPE_ALONE |= {"roiaware_pool3d", "roiaware_pool3d_sparse"}


@pytest.mark.parametrize("case", [c for c in ORDINARY if c.differentiable], ids=repr)
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_input_may_change_unless_its_gradient_reads_it(case, create_graph):
    op = DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]
    for position, expected in zip(case.positions, case.expected[len(case.outputs) :]):
        inputs = [tensor.detach() for tensor in tensors(case)]
        leaf = inputs[position].requires_grad_()
        inputs[position] = leaf.clone()
        output = floats(adapter(case)(*inputs))
        inputs[position] *= -3
        run = functools.partial(
            torch.autograd.grad, output, leaf, torch.tensor(case.grad), create_graph=create_graph
        )
        if case.name in SHAPE_ALONE or op.is_linear_in(list(case.arrays)[position]):
            changed, inputs = weakref.ref(inputs[position]), None
            assert changed() is None
            assert_matches([run()[0].detach().numpy()], [expected], np.float64)
        else:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                run()


def test_an_input_that_another_gradient_reads_is_saved():
    image, flow = torch.ones(2, 1, 2, 3, 3, requires_grad=True).clone()
    output = opsc.torch.flow_warp(image := image.clone(), flow)
    image += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_winners_are_kept_over_several_batches_of_boxes(monkeypatch):
    monkeypatch.setattr("opsc._ops.points.hits._BATCH_HITS", 0)
    boxes = torch.tensor([[0, 0, -4, 8, 8, 8, turn] for turn in range(9)]).float()
    points, features = torch.randn(50, 3), torch.randn(50, 2, requires_grad=True)
    output = opsc.torch.roiaware_pool3d(boxes, points, features, 2)
    arrays = [tensor.detach().numpy() for tensor in (output, boxes, points, features)]
    (gradient,) = torch.autograd.grad(output, features, output)
    assert_same_bits([gradient.numpy()], [opsc.roiaware_pool3d_backward(*arrays, 2)])
