"""Eager calls: results, gradients, dtypes and errors."""

import numpy as np
import pytest
from cases import assert_matches
from records import CASES, ONE_EACH

torch = pytest.importorskip("torch")

from torch_cases import adapter, every_operator, floats, run_both_ways, tensors  # noqa: E402

import opsc.torch  # noqa: E402

with_gradients = pytest.mark.parametrize(
    "case", [c for c in ONE_EACH if c.differentiable], ids=repr
)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_matches_reference(case, dtype):
    case.assert_is_right(run_both_ways(case, adapter(case), tensors(case, dtype)), dtype)


@with_gradients
def test_gradcheck(case):
    assert torch.autograd.gradcheck(
        lambda *a: floats(adapter(case)(*a)), tensors(case), fast_mode=True
    )


@with_gradients
def test_func_grad(case):
    def loss(*inputs):
        return (floats(adapter(case)(*inputs)) * torch.tensor(case.grad)).sum()

    inputs = [tensor.detach() for tensor in tensors(case)]
    gradients = torch.func.grad(loss, tuple(case.positions))(*inputs)
    assert_matches([g.numpy() for g in gradients], case.expected[len(case.outputs) :], np.float64)
    if case.has("static_shapes"):
        batch = [torch.stack([tensor.flip(0), tensor]) for tensor in inputs]
        each = torch.vmap(torch.func.grad(loss, tuple(case.positions)))(*batch)
        torch.testing.assert_close([gradient[1] for gradient in each], list(gradients))


@with_gradients
def test_frozen_inputs_get_no_gradient(case):
    for position, expected in zip(case.positions, case.expected[len(case.outputs) :]):
        inputs = [t.detach().requires_grad_(i == position) for i, t in enumerate(tensors(case))]
        assert_matches(run_both_ways(case, adapter(case), inputs)[-1:], [expected], np.float64)


@every_operator
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(case, narrow, autocast):
    inputs = [t.to(narrow) if t.is_floating_point() else t for t in tensors(case)]
    expected = adapter(case)(*[t.float() if t.is_floating_point() else t for t in inputs])
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        results = adapter(case)(*inputs)
    for result, wide in zip(results, expected, strict=True):
        rounded = wide.is_floating_point() and not autocast
        torch.testing.assert_close(result, wide.to(narrow) if rounded else wide)
    if case.differentiable:
        leaves = [t for t in inputs if t.requires_grad]
        assert {g.dtype for g in torch.autograd.grad(floats(results).sum(), leaves)} == {narrow}


def test_inputs_are_not_copied_and_stay_resizable(monkeypatch):
    seen, kernel = [], opsc._opsc.sample_bilinear_forward
    monkeypatch.setattr(
        opsc._opsc, "sample_bilinear_forward", lambda *a: (seen.extend(a), kernel(*a))
    )
    image, flow = torch.ones(1, 4, 4, 3).permute(0, 3, 1, 2), torch.zeros(1, 2, 4, 4)
    output = opsc.torch.flow_warp(image, flow)
    assert [seen[i].ctypes.data for i in (0, 1, 4)] == [t.data_ptr() for t in (image, flow, output)]
    assert flow.resize_(1000).shape == (1000,)


@with_gradients
def test_a_gradient_known_to_be_zero_gives_zeros(case):
    """The gradient of sgn is a ZeroTensor, which has no memory."""
    inputs = tensors(case)
    leaves = [t for t in inputs if t.requires_grad]
    for gradient in torch.autograd.grad(floats(adapter(case)(*inputs)).sgn().sum(), leaves):
        assert not gradient.any()


def test_tensors_that_are_not_just_their_memory():
    corners, boxes = opsc.torch.boxes_to_corners, torch.rand(3, 5)
    assert not corners(torch._efficientzerotensor(3, 5)[1:]).any()
    assert torch.equal(torch.vmap(corners)(boxes), corners(boxes))
    assert torch.equal(
        corners(boxes.as_subclass(type("Boxes", (torch.Tensor,), {}))), corners(boxes)
    )
    for other in (boxes.to_sparse(), boxes.to_mkldnn(), torch.nested.nested_tensor([boxes])):
        with pytest.raises(TypeError, match="boxes must be a dense tensor"):
            corners(other)


def test_a_tensor_whose_memory_was_freed():
    boxes = torch.ones(3, 5)[1:]
    boxes.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="boxes has no memory"):
        opsc.torch.boxes_to_corners(boxes)


def test_plain_functions_name_this_adapter():
    box = torch.ones(5, requires_grad=True)
    for given in (box, torch.nn.Parameter(box), [box[0], 0, 1, 1, 0]):
        with pytest.raises(TypeError, match=r"boxes .* opsc\.torch"):
            opsc.boxes_to_corners(given)
    assert opsc.boxes_to_corners(box.detach()).shape == (4, 2)


def test_a_learnable_scale_is_refused():
    image = torch.ones(1, 1, 1, 1)
    assert opsc.torch.correlation(image, image, scale=torch.tensor(2.0)).sum() == 2
    with pytest.raises(ValueError, match="scale gets no gradient"):
        opsc.torch.correlation(image, image, scale=torch.tensor(2.0, requires_grad=True))


def test_no_boxes():
    none = torch.zeros(0, requires_grad=True)
    opsc.torch.rotated_iou_loss(none, torch.zeros(0, 5)).sum().backward()
    assert none.grad.shape == (0,) and opsc.torch.box_iou_rotated(none, none).shape == (0, 0)
    assert [t.shape for t in opsc.torch.nms_rotated(none, none, 0.5)] == [(0, 6), (0,)]


def test_nms_on_float16_under_bfloat16_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        dets, keep = opsc.torch.nms_rotated(torch.ones(2, 5).half(), torch.ones(2).half(), 0.5)
    assert dets.dtype == torch.float16 and dets.tolist() == [[1] * 6] and keep.tolist() == [0]


def test_clear_errors():
    iou, box = opsc.torch.diff_iou_rotated_2d, torch.ones(5, requires_grad=True)
    with pytest.raises(
        ValueError, match="box2 must be on the CPU or on CUDA, got a tensor on meta"
    ):
        iou(box, box.to("meta"))
    with pytest.raises(ValueError, match="box2 must have shape"):
        iou(box, box[:4])
    for bad in (np.ones(5), box * 1j):
        with pytest.raises(TypeError, match="box2"):
            iou(box, bad)


def test_results_in_mmcvs_form():
    boxes, scores = torch.tensor([[0.0, 0, 2, 2, 0], [9, 0, 2, 2, 0]]), torch.tensor([0.25, 0.5])
    dets, keep = opsc.torch.nms_rotated(boxes, scores, 0.5)
    assert keep.tolist() == [1, 0] and dets[0].tolist() == [9, 0, 2, 2, 0, 0.5]
    assert [t.shape for t in opsc.torch.nms_rotated(boxes[:0], scores[:0], 0.5)] == [(0, 6), (0,)]
    assert (
        opsc.torch.points_in_boxes_cpu(torch.ones(1, 2, 3), torch.ones(1, 4, 7)).dtype
        == torch.int32
    )


def test_plain_functions_say_why_they_cannot_read_a_tensor():
    with pytest.raises(TypeError, match=r"boxes .* NumPy has no bfloat16") as error:
        opsc.boxes_to_corners(torch.ones(5).bfloat16())
    assert "trace" not in str(error.value)
    with pytest.raises(TypeError, match=r"boxes .* meta"):
        opsc.boxes_to_corners(torch.ones(5, device="meta"))


def test_options_are_checked_again_unless_they_are_the_same_constants():
    image, sizes = torch.ones(1, 1, 2, 2), [1, 1]
    for _ in range(2):
        assert opsc.torch.correlation(image, image, patch_size=(1, 1)).shape == (1, 1, 1, 2, 2)
        assert opsc.torch.correlation(image, image, patch_size=sizes).shape[1:3] == (*sizes,)
        sizes[0] = 3
    with pytest.raises(ValueError, match="patch_size"):
        opsc.torch.correlation(image, image, patch_size=(True, True))


def test_a_repeated_call_whose_last_array_follows_an_option():
    boxes, scores = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3]]), torch.tensor([0.5, 1])
    assert [opsc.torch.nms(boxes, scores, 0.5)[1].tolist() for _ in range(2)] == [[1], [1]]


def test_batched_nms_ignores_classes_for_any_number_of_boxes():
    boxes, count = torch.tensor([[0.0, 0, 4, 4]]).repeat(10_000, 1), torch.arange(10_000)
    options = {"iou_threshold": 0.5, "split_thr": 100}
    assert len(opsc.torch.batched_nms(boxes, count.float(), count % 3, options, True)[1]) == 1
    assert len(opsc.torch.batched_nms(boxes, count.float(), count % 3, options)[1]) == 3
