"""Each stand-in's conventions, without its repository."""

import itertools

import numpy as np
import pytest
from draw import random_boxes

from opsc.testing import _references as references

torch = pytest.importorskip("torch")


def floats(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def ints(values):
    return torch.tensor(np.asarray(values), dtype=torch.int32)


def filled(function, arguments, *expected, then=()):
    """Compares the buffers, which come last but for `then`. Each one a row short is refused."""
    expected = [floats(a) if np.asarray(a).dtype.kind == "f" else ints(a) for a in expected]
    buffers = [torch.full_like(tensor, 7) for tensor in expected]
    for position in range(len(buffers)):
        short = [b[..., 1:] if i == position else b for i, b in enumerate(buffers)]
        with pytest.raises(ValueError):
            function(*arguments, *short, *then)
        assert all((buffer == 7).all() for buffer in buffers)
    function(*arguments, *buffers, *then)
    torch.testing.assert_close(buffers, expected, atol=1e-5, rtol=1e-5)


def test_overlaps_from_above(load, random):
    module, (a, b) = load("iou3d_nms_cuda"), random_boxes(random, (2, 6), 7).astype(np.float32)
    flat = [boxes[:, [0, 1, 3, 4, 6]].astype(float) for boxes in (a, b)]
    area, iou = (references.rotated_iou_loss(flat[0][:, None], flat[1], k) for k in ("area", "iou"))
    for name, expected in {
        "boxes_overlap_bev_gpu": area,
        "boxes_iou_bev_gpu": iou,
        "boxes_iou_bev_cpu": iou,
        "boxes_aligned_overlap_bev_gpu": area.diagonal()[:, None],
        "paired_boxes_overlap_bev_gpu": area.diagonal()[:, None],
        "boxes_aligned_iou_bev_cpu": iou.diagonal()[:, None],
    }.items():
        filled(getattr(module, name), [floats(a), floats(b)], expected)


@pytest.mark.parametrize(("name", "kept"), [("nms_gpu", [0, 1, 3]), ("nms_normal_gpu", [0, 3])])
def test_nms_takes_ranked_boxes_and_returns_the_count(load, name, kept):
    boxes = floats([[x, 0, 0, 4, 1, 1, turn] for x, turn in [(0, 0), (0, 1.5), (0.1, 0), (9, 0)]])
    nms, keep = getattr(load("iou3d_nms_cuda"), name), torch.zeros(4, dtype=torch.long)
    assert keep[: nms(boxes, keep, 0.5)].tolist() == kept
    with pytest.raises(ValueError, match="keep must have shape"):
        nms(boxes, keep[:2], 0.5)


BOX = [[0, 0, 0, 4, 2, 2, 0]]
AROUND = [[2, 0, -1], [0, -1.000005, 1], [2.005, 0, 0], [0, 1.02, 0], [0, 0, 1.001], [1, 0, 0]]


def test_points_in_boxes_have_z_at_the_centre_and_a_margin(load):
    module = load("roiaware_pool3d_cuda")
    filled(module.points_in_boxes_gpu, [floats([BOX]), floats([AROUND])], [[0, 0, -1, -1, -1, 0]])
    filled(module.points_in_boxes_cpu, [floats(BOX), floats(AROUND)], [[1, 1, 1, 0, 0, 1]])


@pytest.mark.parametrize(("method", "last", "slopes"), [(0, 5, [0, 1]), (1, 2.5, [0.5, 0.5])])
def test_the_margin_leaves_the_voxels_where_they_are(load, method, last, slopes):
    module, features = load("roiaware_pool3d_cuda"), torch.arange(6.0)[:, None]
    pooled, argmax = torch.ones(1, 4, 1, 1, 1), torch.zeros(1, 4, 1, 1, 1).int()
    table = torch.zeros(1, 4, 1, 1, 9).int()
    module.forward(floats(BOX), floats(AROUND), features, argmax, table, pooled, method)
    assert pooled.flatten().tolist() == [0, 0, 1, last]
    module.backward(table, argmax, torch.ones_like(pooled), features, method)
    assert features.flatten().tolist() == [slopes[0], 1, 0, 0, 0, slopes[1]]


def test_roipoint_pooling(load):
    rows = np.column_stack([AROUND, np.arange(6.0)])
    arguments = floats([AROUND]), floats([[*BOX, [9] * 7]]), floats([rows[:, 3:]])
    arguments[1][0, 1, 3:6] = 1
    expected = [[rows[[0, 1, 5, 0]], np.zeros((4, 4))]], [[0, 1]]
    filled(load("roipoint_pool3d_cuda").forward, arguments, *expected)


@pytest.fixture
def clouds(random):
    return [random.standard_normal((2, size, 3)).astype(np.float32) for size in (9, 4)]


def groupings(random):
    """Each one's name, reference, and indices with any weights."""
    yield "gather_points", "gather_points", [random.integers(9, size=(2, 4))]
    yield "group_points", "grouping_operation", [random.integers(9, size=(2, 4, 3))]
    yield (
        "three_interpolate",
        "three_interpolate",
        [random.integers(9, size=(2, 4, 3)), random.random((2, 4, 3))],
    )


def as_tensors(arrays):
    return [floats(array) if array.dtype.kind == "f" else ints(array) for array in arrays]


def test_batched_pointnet(load, clouds, random):
    module, (points, centres) = load("pointnet2_batch_cuda"), map(floats, clouds)
    picks = references.furthest_point_sample(clouds[0], 4)
    filled(module.farthest_point_sampling_wrapper, [2, 9, 4, points, torch.ones(2, 9)], picks)
    filled(
        module.ball_query_wrapper,
        [2, 9, 4, 1.0, 3, centres, points],
        references.ball_query(*clouds, 1, 3)[0],
    )
    distances, indices = references.three_nn(*clouds)
    filled(module.three_nn_wrapper, [2, 9, 4, points, centres], distances**2, indices)
    features = random.standard_normal((2, 5, 9))
    for name, reference, arrays in groupings(random):
        sizes = [2, 5, 9, 4] + [3] * (name == "group_points")
        output = getattr(references, reference)(features, *arrays)
        filled(
            getattr(module, f"{name}_wrapper"), [*sizes, *as_tensors([features, *arrays])], output
        )
        gradient = getattr(references, f"{reference}_backward")(output, features, *arrays)[0]
        sizes = [2, 5, 4, 9] if name == "three_interpolate" else sizes
        filled(
            getattr(module, f"{name}_grad_wrapper"),
            [*sizes, *as_tensors([output, *arrays])],
            gradient,
        )
    with pytest.raises(ValueError, match=r"points must have shape \(2, 8, 3\)"):
        module.farthest_point_sampling_wrapper(2, 8, 4, points, points, ints(picks))


def test_stacked_pointnet(load):
    module = load("pointnet2_stack_cuda")
    points, sizes = floats([[x, 0, 0] for x in (0, 1, 5, 0, 2, 3, 9)]), ints([3, 4])
    centres, counts = floats([[x, 0, 0] for x in (0.75, 2.75, 20)]), ints([1, 2])
    balls = [[0, 1], [1, 2], [-1, 0]]
    filled(module.ball_query_wrapper, [2, 3, 1.0, 2, centres, counts, points, sizes], balls)
    filled(
        module.stack_farthest_point_sampling_wrapper,
        [points, points[:, 0], sizes],
        [0, 2, 3, 6, 5],
        then=[ints([2, 3])],
    )
    filled(module.farthest_point_sampling_wrapper, [1, 7, 2, points[None], points], [[0, 6]])
    nearest = np.array([[1, 0, 2], [5, 4, 3], [6, 5, 4]])
    squares = (points[:, 0].numpy()[nearest] - centres[:, :1].numpy()) ** 2
    filled(module.three_nn_wrapper, [centres, counts, points, sizes], squares, nearest)

    features, slots = torch.arange(7.0)[:, None] * floats([1, 10]), ints([[0, 1], [1, 1], [3, 0]])
    grouped = features[torch.tensor([[0, 1], [4, 4], [6, 3]])].mT
    filled(module.group_points_wrapper, [2, 3, 2, 2, features, sizes, slots, counts], grouped)
    gradient = np.outer([1, 1, 0, 1, 2, 0, 1.0], [1, 1])
    filled(
        module.group_points_grad_wrapper,
        [2, 3, 2, 7, 2, torch.ones(3, 2, 2), slots, counts, sizes],
        gradient,
    )
    terms = ints(nearest), torch.ones(3, 3)
    filled(module.three_interpolate_wrapper, [features, *terms], np.outer([3.0, 12, 15], [1, 10]))
    filled(
        module.three_interpolate_grad_wrapper,
        [torch.ones(3, 2), *terms],
        np.outer([1, 1, 1, 1, 2, 2, 1.0], [1, 1]),
    )

    table, cells = (
        ints([[[[0, 1, 2]]], [[[5, -1, 4]]]]),
        ints([[0, 0, 0, 1], [1, 0, 0, 1], [1, 0, 0, 9]]),
    )
    options = 3, 1, 1, 3, 3, 0.75, 0, 0, 1
    expected = [[0, 1, 0], [5, 4, 5], [-1, 0, 0]]
    filled(module.voxel_query_wrapper, [*options, centres, points, cells, table], expected)
    with pytest.raises(NotImplementedError, match="vector_pool_grad_wrapper"):
        module.vector_pool_grad_wrapper()


def test_bev_pooling_and_numbers_within_groups(load):
    module, places = load("bev_pool_ext"), ints([[2, 0, 0, 1], [2, 0, 0, 1], [0, 3, 1, 0]])
    runs = places, ints([2, 1]), ints([0, 2]), 2, 2, 3, 4
    output = module.bev_pool_forward(floats([[1], [2], [4]]), *runs)
    assert output.shape == (2, 2, 3, 4, 1) and output.sum() == 7
    assert (output[1, 0, 2, 0], output[0, 1, 0, 3]) == (3, 4)
    assert module.bev_pool_backward(output, *runs).tolist() == [[3], [3], [4]]
    with pytest.raises(ValueError, match="geom_feats"):
        module.bev_pool_forward(torch.ones(3, 1), *runs[:-1], 3)
    ranks = torch.zeros(5, dtype=torch.long)
    load("ingroup_inds_cuda").forward(torch.tensor([7, 2, 7, 7, 2]), ranks)
    assert ranks.tolist() == [0, 0, 1, 2, 1]


def test_pointnet2_ops(load, clouds, random):
    module, (points, centres) = load("pointnet2_ops._ext"), map(floats, clouds)
    np.testing.assert_array_equal(
        module.ball_query(centres, points, 1.0, 3), references.ball_query(*clouds, 1, 3)[0]
    )
    (squares, indices), expected = module.three_nn(points, centres), references.three_nn(*clouds)
    torch.testing.assert_close([squares, indices], as_tensors([expected[0] ** 2, expected[1]]))
    features = random.standard_normal((2, 5, 9))
    for name, reference, arrays in groupings(random):
        output = getattr(references, reference)(features, *arrays)
        gradient = getattr(references, f"{reference}_backward")(output, features, *arrays)[0]
        found = getattr(module, name)(*as_tensors([features, *arrays]))
        found = [found, getattr(module, f"{name}_grad")(*as_tensors([output, *arrays]), 9)]
        torch.testing.assert_close(found, as_tensors([output, gradient]))


@pytest.mark.parametrize(
    ("xs", "picks"),
    [([9, 0.03, 4, 8], [0, 2, 3, 0]), ([0, 0.01, 1, 3], [0, 3, 2, 2]), ([0, 0.01], [0, 0, 0, 0])],
)
def test_pointnet2_ops_skips_points_near_the_origin(load, xs, picks):
    points = floats([[[x, 0, 0] for x in xs]])
    assert load("pointnet2_ops._ext").furthest_point_sampling(points, 4).tolist() == [picks]


@pytest.mark.parametrize("name", ["MultiScaleDeformableAttention", "groundingdino._C"])
def test_deformable_attention_returns_its_gradients(load, random, name):
    module, levels = load(name), [np.array([[2, 3]]), np.array([0])]
    arrays = [
        random.random((1, 6, 2, 4)),
        *levels,
        random.random((1, 3, 2, 1, 2, 2)),
        random.random((1, 3, 2, 1, 2)),
    ]
    tensors, grad = [*map(torch.tensor, arrays)], torch.ones(1).double().expand(1, 3, 8)
    found = [
        module.ms_deform_attn_forward(*tensors, 64),
        *module.ms_deform_attn_backward(*tensors, grad, 64),
    ]
    expected = [
        references.multi_scale_deformable_attn(*arrays),
        *references.multi_scale_deformable_attn_backward(grad.numpy(), *arrays),
    ]
    torch.testing.assert_close(found, [*map(torch.tensor, expected)])


def dcnv3_by_pixels(input, offset, mask, kernel, stride, padding, dilation, scale, remove_center):
    """For two groups."""
    taps = [(i, j) for i in range(kernel[1]) for j in range(kernel[0])]
    taps = [tap for tap in taps if not remove_center or tap != (kernel[1] // 2, kernel[0] // 2)]
    output, halves = torch.zeros(*offset.shape[:3], input.shape[3]).double(), input.chunk(2, 3)
    for y, x, group in itertools.product(*map(range, offset.shape[1:3]), (0, 1)):
        for k, tap in enumerate(taps, group * len(taps)):
            weights = []
            for axis, place, i, shift in [(0, y, tap[1], 2 * k + 1), (1, x, tap[0], 2 * k)]:
                centre = dilation[axis] * (kernel[axis] - 1) // 2
                at = place * stride[axis] - padding[axis] + centre
                at = at + (i * dilation[axis] - centre + offset[:, y, x, shift]) * scale
                weights.append(
                    (1 - (at[:, None] - torch.arange(input.shape[1 + axis])).abs()).relu()
                )
            sample = torch.einsum("bh,bw,bhwc->bc", *weights, halves[group])
            output[:, y, x, 3 * group : 3 * group + 3] += mask[:, y, x, k, None] * sample
    return output


@pytest.mark.parametrize("last", [(), (0,), (1,)], ids=["1.0", "1.1", "remove_center"])
def test_dcnv3(load, last):
    torch.manual_seed(0)
    module, window, taps = load("DCNv3"), [(3, 2), (2, 1), (1, 0), (1, 3)], 6 - sum(last)
    shapes = [(2, 4, 5, 6), (2, 2, 2, 4 * taps), (2, 2, 2, 2 * taps)]
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    expected = dcnv3_by_pixels(*given, *window, 1.5, sum(last))
    options = *itertools.chain(*window), 2, 3, 1.5
    torch.testing.assert_close(module.dcnv3_forward(*given, *options, 256, *last), expected)
    found = module.dcnv3_backward(*given, *options, expected, 256, *last)
    torch.testing.assert_close(found, [*torch.autograd.grad(expected, given, expected)])
    half = module.dcnv3_forward(*[tensor.half() for tensor in given], *options, 256, *last)
    torch.testing.assert_close(half, expected.half(), atol=0.02, rtol=0)
    with pytest.raises(ValueError, match="mask must have shape"):
        module.dcnv3_forward(*given[:2], given[1], *options, 256, *last)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [7, 14, 41, 56])
@pytest.mark.parametrize("scale", [1.0, 2.0])
def test_dcnv3_starts_with_the_slope_towards_the_next_pixel(load, dtype, size, scale):
    torch.manual_seed(0)
    image, mask = torch.randn(size, size, dtype=dtype), torch.ones(1, size, size, 9, dtype=dtype)
    given = image[None, ..., None], mask.new_zeros(1, size, size, 18), mask
    options = 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, scale
    found = load("DCNv3").dcnv3_backward(*given, *options, mask[..., :1], 256)[1]
    for axis, beyond in [(1, (0, 1)), (0, (0, 0, 0, 1))]:
        slopes = torch.nn.functional.pad(image, beyond).diff(dim=axis) * scale
        slopes = torch.nn.functional.pad(slopes, (2, 2, 2, 2))  # a tap outside has none
        for tap, (x, y) in enumerate(
            itertools.product([2 - int(scale), 2, 2 + int(scale)], repeat=2)
        ):
            expected = slopes[y : y + size, x : x + size]
            torch.testing.assert_close(
                found[0, ..., 2 * tap + 1 - axis], expected, atol=1e-3, rtol=0
            )


def test_pointnet2s_results_follow_half_features(load):
    features, indices = torch.ones(1, 2, 3).half(), torch.zeros(1, 4, 3).int()
    found = load("pointnet2_ops._ext").three_interpolate(features, indices, torch.ones(1, 4, 3))
    assert found.dtype is torch.float16 and found.eq(3).all()


def test_bev_pool_refuses_places_that_are_not_integers(load):
    runs = torch.ones(1).int(), torch.zeros(1).int()
    with pytest.raises(TypeError, match="geom_feats must hold integers"):
        load("bev_pool_ext").bev_pool_forward(
            torch.ones(1, 1), -torch.ones(1, 4) / 2, *runs, 1, 1, 1, 1
        )


def test_rotated_ious_vertices_are_sorted_and_padded(load):
    vertices, is_valid = torch.zeros(1, 1, 24, 2), torch.zeros(1, 1, 24, dtype=torch.bool)
    vertices[0, 0, [0, 2, 5, 9]] = floats([[-1, -1], [1, 1], [1, -1], [-1, 1]])
    is_valid[0, 0, [0, 2, 5, 9]] = True
    found = load("sort_vertices").sort_vertices_forward(vertices, is_valid, ints([[4]]))
    assert found.dtype is torch.int32 and found.tolist() == [[[2, 9, 0, 5, 2, 8, 8, 8, 8]]]
