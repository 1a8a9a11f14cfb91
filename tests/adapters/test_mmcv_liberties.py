"""Mixed precision, and calls that mmcv accepts or reads in its own way."""

import importlib
import warnings

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("mmcv")

import mmcv_conditions as conditions  # noqa: E402
from mmcv_calls import CALLS, Inputs  # noqa: E402

import opsc.mmcv  # noqa: E402
import opsc.torch  # noqa: E402
from opsc.mmcv import _points, _table  # noqa: E402

POOLINGS = [name for name in CALLS if any(w in name.lower() for w in ("align", "roipool", "_pool"))]
POOLINGS = [n for n in POOLINGS if n != "SimpleRoIAlign"] + ["RoIAwarePool3d", "RoIPointPool3d"]


@pytest.fixture
def ops():
    opsc.mmcv.install()
    torch.manual_seed(0)
    return importlib.import_module("mmcv.ops")


def need(ops, name):
    if not hasattr(ops, name):
        pytest.skip("an older mmcv lacks it")


def test_every_row_of_the_table_is_in_mmcv_2(ops):
    need(ops, "bezier_align")
    for module, rows in _table.REPLACEMENTS.items():
        for name in rows.keys() - {"UpFirDn2d.apply"}:  # which is mmcv 1's
            owner, _, attribute = name.rpartition(".")
            found = importlib.import_module(module)
            assert hasattr(getattr(found, owner) if owner else found, attribute)


@pytest.mark.parametrize("name", [*POOLINGS, "SparseConvTensor", "SparseMaxPool2d"])
@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_poolings_keep_their_features_dtype_under_autocast(ops, name, narrow):
    need(ops, name)
    if narrow == "float16" and torch.__version__ < "2.2":
        pytest.skip("an older PyTorch has no such autocast")
    (output, *_), (exact, *_) = (conditions.outcome(ops, name, c) for c in (narrow, "eager"))
    assert output.dtype == getattr(torch, narrow)
    torch.testing.assert_close(output.float(), exact, atol=0.03, rtol=0)


def _correlation(ops, x):
    return ops.correlation.CorrelationFunction.apply(x(1, 9, 4, 5), x(1, 9, 4, 5), 1, 1, 1, 0)


def _attention(ops, x):
    levels = torch.tensor([[2, 3]]), torch.tensor([0])
    arrays = x(1, 6, 2, 4), *levels, x(1, 3, 2, 1, 2, 2), x(1, 3, 2, 1, 2)
    return ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(*arrays, 64)


def _subclass(module, name):
    """It keeps mmcv's own forward and backward, on the extension."""
    return type("Own", (getattr(importlib.import_module(f"mmcv.ops.{module}"), name),), {})


def _psa(ops, x):
    return _subclass("psa_mask", "PSAMaskFunction").apply(x(1, 9, 4, 5), 0, (3, 3))


def _pooling(ops, x):
    function = _subclass("roiaware_pool3d", "RoIAwarePool3dFunction")
    return function.apply(x.solid, x.cloud[0].detach(), x(9, 2), 2, 4, 0)


@pytest.mark.parametrize("call", [_correlation, _attention, _psa, _pooling])
@pytest.mark.parametrize("autocast", [False, True])
def test_mmcvs_autograd_functions_take_bfloat16(ops, call, autocast):
    def results(dtype):
        x = Inputs(ops, dtype)
        with torch.autocast("cpu", enabled=autocast):
            output = call(ops, x)
        output.sum().backward()
        return [output.detach(), *[leaf.grad for leaf in x.leaves if leaf.grad is not None]]

    expected = [result.bfloat16() for result in results(torch.float32)]
    assert expected[1].any()
    torch.testing.assert_close(results(torch.bfloat16), expected)


def test_attention_and_dense_have_second_derivatives_and_forward_mode(ops):
    attend = ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    x, sites = Inputs(ops, torch.float64), torch.tensor([[0, 1, 0], [0, 0, 1]])
    locations = torch.rand(1, 3, 2, 1, 2, 2, dtype=torch.float64, requires_grad=True)
    for function, point in [
        (lambda v, *a: attend(v, [(2, 3)], *a), [x(1, 6, 2, 4), locations, x(1, 3, 2, 1, 2)]),
        (lambda f: ops.SparseConvTensor(f, sites, [2, 2], 1).dense().square(), [x(2, 3)]),
    ]:
        assert torch.autograd.gradcheck(function, point, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, point, fast_mode=True)


def test_a_column_of_scores_and_a_flag_for_an_offset(ops):
    x, soft = Inputs(ops, torch.float32), {"type": "soft_nms"}
    for call in (
        lambda scores: ops.soft_nms(x.boxes, scores),
        lambda scores: ops.nms(x.boxes, scores, 0.5),
        lambda scores: ops.batched_nms(x.boxes, scores, x.classes // 3, soft),
    ):
        torch.testing.assert_close(call(x.scores[:, None]), call(x.scores))
    for offset, kept in [(True, [1, 2]), (False, [1, 0, 2])]:
        config = {"iou_threshold": 0.77, "offset": offset}
        assert ops.batched_nms(x.boxes, x.scores, x.classes // 3, config)[1].tolist() == kept


@pytest.mark.parametrize("integers", [torch.int64, torch.uint8])
def test_integer_boxes_give_floats(ops, integers):
    boxes, scores = torch.tensor([[0, 0, 4, 4], [0, 1, 4, 4]]).to(integers), torch.tensor([1, 0.5])
    for others in (boxes, boxes.float()):
        assert ops.bbox_overlaps(boxes, others).tolist() == [[1, 0.75], [0.75, 1]]
        assert ops.bbox_overlaps(bboxes1=others, bboxes2=boxes.flip(0), aligned=True)[0] == 0.75
    for given in ((boxes, scores), (boxes.numpy(), scores.numpy())):
        assert ops.soft_nms(*given)[0].tolist() == [[0, 0, 4, 4, 1], [0, 1, 4, 4, 0.125]]
    diamond = torch.tensor([[[[1, 0], [2, 1], [1, 2], [0, 1]]]]).to(integers)
    intersect = importlib.import_module("mmcv.ops.diff_iou_rotated").oriented_box_intersection_2d
    shifted = diamond + torch.tensor([1, 0]).to(integers)
    assert intersect(diamond, shifted)[0].item() == pytest.approx(0.5)


def test_what_has_no_gradient_on_cuda_has_one_in_opsc_alone(ops):
    cloud = torch.tensor([[[0.0, 0, 2], [1, 1, 4], [5, 0, 0]]], requires_grad=True)
    convolved = cloud[None], torch.ones(1, 3, 3), torch.ones(1, 1, 1, 1), None
    for module, has_gradient in [(ops, False), (opsc.torch, True)]:
        assert module.three_nn(cloud, cloud)[0].requires_grad == has_gradient
        assert module.masked_conv2d(*convolved).requires_grad == has_gradient


def test_integer_features_and_offsets_give_floats(ops):
    image, rois = torch.tensor([[[[0, 1], [0, 1]]]]), torch.tensor([[0.0, 0, 0, 1, 1]])
    half, still = torch.full((1, 1, 1, 1), 0.5), torch.zeros(1, 2, 2, 2, dtype=torch.long)
    assert ops.prroi_pool(image, rois, 1).item() == 0.5
    assert ops.deform_roi_pool(image, rois + torch.tensor([0, 0.5, 0.5, 0.5, 0.5]), None, 1) == 0.5
    assert ops.masked_conv2d(image, torch.ones(1, 2, 2), half, None).max() == 0.5
    assert ops.deform_conv2d(image, still, half).max() == 0.5
    assert ops.modulated_deform_conv2d(image, still, half.expand(1, 1, 2, 2), half).max() == 0.25


def test_the_extension_fills_no_integers_with_fractions(ops):
    extension, x = importlib.import_module("mmcv._ext"), Inputs(ops, torch.float32)
    for name, inputs, shape, options in [
        ("bbox_overlaps", (x.boxes, x.boxes), (3, 3), (0, False, 0)),
        ("softnms", (x.boxes, x.scores), (3, 5), (0.3, 0.5, 0.0, 1, 0)),
        ("iou3d_boxes_overlap_bev_forward", (x.solid, x.solid), (2, 2), ()),
    ]:
        with pytest.raises(TypeError, match="must hold floats"):
            getattr(extension, name)(*inputs, torch.zeros(shape, dtype=torch.long), *options)


def test_overlaps_have_a_gradient_only_from_mmcvs_own_kernel(ops):
    boxes = Inputs(ops, torch.float32).boxes.requires_grad_()
    extension, ious = importlib.import_module("mmcv._ext"), torch.zeros(3, 3)
    extension.bbox_overlaps(boxes, boxes, ious, mode=0, aligned=False, offset=0)
    assert ious.any() and (hasattr(extension, "__file__") or not ious.requires_grad)


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("aligned", [False, True])
def test_boxes_without_area_overlap_by_0_when_a_gradient_is_wanted(ops, mode, aligned):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 1, 1, 1], [0, 2, 2, 0]], requires_grad=True)
    ious = ops.bbox_overlaps(boxes, boxes, mode, aligned)
    assert ious.flatten()[0] == 1 and not ious.flatten()[1:].any()
    if ious.requires_grad:  # mmcv's own code ran
        assert not torch.autograd.grad(ious.sum(), boxes)[0].any()


def test_quadrilaterals_with_further_columns(ops):
    need(ops, "nms_quadri")
    x = Inputs(ops, torch.float32)
    wide, scores = torch.cat([x.quads, torch.rand(2, 3)], 1), x.scores[:2]
    assert torch.equal(ops.box_iou_quadri(wide, wide), ops.box_iou_quadri(x.quads, x.quads))
    config = {"type": "nms_quadri", "iou_threshold": 0.1}
    for dets, _ in (
        ops.nms_quadri(wide, scores, 0.1),
        ops.batched_nms(wide, scores, 0 * scores, config),
    ):
        assert dets.tolist() == [[*wide[1].tolist(), 0.75]]


def test_attention_takes_a_list_of_shapes(ops, monkeypatch):
    monkeypatch.delattr(torch.nn.functional, "grid_sample")
    attend = ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    value, shapes = torch.rand(1, 8, 2, 4), torch.tensor([[2, 3], [1, 2]])
    points = torch.rand(1, 3, 2, 2, 2, 2), torch.rand(1, 3, 2, 2, 2)
    for given in (list(shapes), shapes.tolist(), [tuple(shape) for shape in shapes]):
        assert torch.equal(attend(value, given, *points), attend(value, shapes, *points))


@pytest.mark.parametrize(
    ("features", "sites", "expected"),
    [
        ([1.0, 2], [[0, 0.0], [0, 2.5]], [1, 0, 2]),
        ([1.0, 2], [[0, 0], [0, -1]], [1, 0, 2]),
        ([3.0, 3], [[0, 1], [0, 1]], [0, 3, 0]),
        ([1, 2], [[0, 0], [0, 1]], [1, 2, 0]),
    ],
)
def test_dense_takes_what_indexing_takes(ops, features, sites, expected):
    sparse = ops.SparseConvTensor(torch.tensor(features)[:, None], torch.tensor(sites), [3], 1)
    assert sparse.dense().flatten().tolist() == expected


def test_a_negative_number_of_samples_is_adaptive(ops):
    x = Inputs(ops, torch.float32)
    for call in (
        lambda n: ops.riroi_align_rotated(x.image, x.turned_rois, 2, 1.0, n),
        lambda n: ops.RiRoIAlignRotated(2, 1.0, n)(x.image, x.turned_rois),
        lambda n: ops.roi_align_rotated(x.image, x.turned_rois, 2, 1.0, n),
        lambda n: ops.deform_roi_pool(x.image, x.rois, None, 2, 1.0, n),
        lambda n: ops.roi_align(x.image, x.rois, 2, 1.0, n),
    ):
        assert torch.equal(call(-1), call(0)) and torch.equal(call(-2), call(0))


@pytest.mark.parametrize("padding", [0, 1, 2, (0, 3)])
def test_a_mask_of_the_inputs_shape_marks_places_of_the_output(ops, padding):
    layer, image = ops.MaskedConv2d(2, 3, 3, padding=padding), torch.randn(1, 2, 5, 6)
    mask, whole = torch.zeros(1, 5, 6), layer(image).detach()
    expected = torch.zeros_like(whole)
    for y, x in [(0, 0), (2, 3), (1, 1)]:
        mask[0, y, x], expected[..., y, x] = 1, whole[..., y, x]
    torch.testing.assert_close(layer(image, mask), expected)
    found = ops.masked_conv2d(image, mask, layer.weight, layer.bias, padding)
    torch.testing.assert_close(found, expected)


def test_a_stacked_index_beyond_its_cloud_gives_zero(ops):
    features = torch.tensor([[1.0], [2], [4]], requires_grad=True)
    given = features, *map(torch.IntTensor, ([[0, 1], [1, 2]], [1, 2], [1, 1]))
    grouped = ops.grouping_operation(*given)
    grouped.sum().backward()
    assert grouped.tolist() == [[[1, 0]], [[4, 0]]] and features.grad.tolist() == [[1], [0], [1]]
    with pytest.raises(ValueError, match="below their own cloud"):
        opsc.torch.grouping_operation(*given)


def test_wide_points_are_read_as_dgcnn_reads_them_with_one_warning(ops):
    _points._warn_once.cache_clear()
    wide = torch.randn(2, 9, 7)
    read = wide.flatten()[:54].view(2, 9, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in (
            lambda ops, cloud: ops.knn(4, cloud),
            lambda ops, cloud: ops.knn(4, cloud.mT, None, True),
            lambda ops, cloud: ops.furthest_point_sample(cloud, 5),
            lambda ops, cloud: ops.ball_query(0, 1.5, 4, cloud, cloud),
            lambda ops, cloud: ops.three_nn(cloud, cloud)[1],
        ):
            assert torch.equal(call(ops, wide), call(opsc.torch, read))
            assert not torch.equal(call(opsc.torch, wide), call(opsc.torch, read))
    assert len(caught) == 1 and "DGCNN" in str(caught[0].message)


@pytest.mark.parametrize("name", ["DeformRoIPoolPack", "ModulatedDeformRoIPoolPack"])
@pytest.mark.parametrize("batch", [0, 2])
def test_packs_pool_no_rois(ops, name, batch):
    layer, image = getattr(ops, name)(2, 3, 4), torch.ones(batch, 3, 5, 5, requires_grad=True)
    output = layer(image, torch.zeros(0, 5))
    output.sum().backward()
    assert output.shape == (0, 3, 2, 2)
    assert not any(tensor.grad.any() for tensor in (image, *layer.parameters()))


def test_carafe_upsamples_an_empty_batch(ops):
    layer = ops.CARAFEPack(4, 2, up_group=2)
    output = layer(torch.ones(0, 4, 3, 5))
    output.sum().backward()
    assert output.shape == (0, 4, 6, 10) and not any(p.grad.any() for p in layer.parameters())
