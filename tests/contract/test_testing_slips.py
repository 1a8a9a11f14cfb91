"""opsc.testing catches the slips that people make, and passes the same code without them."""

import itertools
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from records import DESCRIPTIONS

import opsc
from opsc.testing import _references, cases, check, reference
from opsc.testing._references import box_pairs


def my_nms(boxes, scores, iou_threshold, labels=None, offset=0, slip=None):
    """As on a GPU: a bit for each pair, in words of 64, and then one pass over the words."""
    order = np.argsort(scores)[::-1] if slip == "ties" else np.argsort(-scores, kind="stable")
    low, high, place = boxes[order, :2], boxes[order, 2:] + offset, np.arange(len(order))
    if slip == "labels as offsets" and labels is not None:
        low, high = (side + 4 * labels[order, None] for side in (low, high))
    common = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
    areas, compare = (high - low).prod(1), np.greater_equal if slip == ">=" else np.greater
    beats = compare(common / (areas[:, None] + areas - common), iou_threshold)
    if labels is not None and slip != "labels as offsets":
        beats &= labels[order, None] == labels[order]
    word, bit = divmod(place, 64)
    beats &= {
        "the diagonal's rule in every word": bit[:, None] < bit,
        "only its own word": word[:, None] == word,
        "a shift of 32 bits": bit < 32,
        "no last word": word < max(len(order) // 64, 1),
    }.get(slip, True) & (place[:, None] < place)
    removed = np.zeros(len(order), bool)
    for i in place:
        if slip == "the suppressed suppress" or not removed[i]:
            removed |= beats[i]
    return order[~removed].astype(np.int32)


def _attention_taps(value, shapes, starts, locations, slip):
    """For each corner: an index into the value, its weights, and their slopes by x and y."""
    sizes = shapes[:, None, :: 1 if slip == "height for width" else -1]
    if slip == "levels as large as the last":
        starts = np.r_[0, shapes.prod(1)[:-1]]
    places = locations * sizes - 0.5 * (slip != "half a pixel")
    image, _, head, level, _ = np.indices(locations.shape[:-1], sparse=True)
    head = head % 2 if slip == "two heads" else head
    for corner in np.ndindex(2, 2):
        cell = np.floor(places).astype(int) + corner
        shares = (1 - abs(places - cell)) * ((cell >= 0) & (cell < sizes) | (slip == "clamped"))
        x, y = np.moveaxis(cell.clip(0, sizes - 1), -1, 0)
        slopes = (2 * np.array(corner) - 1) * shares[..., ::-1] * (shares > 0)
        slopes = slopes * (1 if slip == "slopes in pixels" else sizes)
        yield (image, starts[level] + y * sizes[..., 0] + x, head), shares.prod(-1), slopes


def my_attention(value, shapes, starts, locations, weights, slip=None):
    taps = _attention_taps(value, shapes, starts, locations, slip)
    sums = sum(value[at] * (weights * share)[..., None] for at, share, _ in taps).sum((3, 4))
    return sums.reshape(*sums.shape[:2], sums.shape[2] * sums.shape[3])


def my_attention_backward(grad, value, shapes, starts, locations, weights, slip=None):
    grad = grad.reshape(*weights.shape[:3], 1, 1, value.shape[3])
    by_value, by_location, by_weight = (np.zeros(a.shape) for a in (value, locations, weights))
    for at, share, slopes in _attention_taps(value, shapes, starts, locations, slip):
        np.add.at(by_value, at, (weights * share)[..., None] * grad)
        product = (value[at] * grad)[..., : 32 if slip == "one warp's sum" else None].sum(-1)
        by_location += (weights * product)[..., None] * slopes
        by_weight += share * product
    return by_value, by_location, by_weight


def _squares(points, queries, slip):
    """In float32, over tiles of 32 points."""
    points, queries = np.float32(points[:, None]), np.float32(queries[:, :, None])
    if slip == "three coordinates":
        points, queries = points[..., :3], queries[..., :3]
    squares = np.square(points - queries).sum(3)
    if slip == "the square expanded":
        squares = abs((points**2).sum(3) + (queries**2).sum(3) - 2 * (points * queries).sum(3))
    if slip == "whole tiles" and squares.shape[2] > 32:
        squares[..., squares.shape[2] // 32 * 32 :] = np.inf
    return squares


def my_knn(points, queries, k, slip=None):
    squares = _squares(points, queries, slip)
    order = squares.argsort(2, kind="stable")
    if slip == "the later of equals":
        order = squares.shape[2] - 1 - squares[..., ::-1].argsort(2, kind="stable")
    order = order[..., np.minimum(np.arange(k), 63) if slip == "a heap of 64" else slice(k)]
    indices = order.astype(np.uint8) if slip == "indices in a byte" else order
    return np.sqrt(np.take_along_axis(squares, order, 2)), indices


def my_ball_query(points, centers, radius, sample_num, min_radius=0, slip=None):
    squares = _squares(points, centers, slip)
    inside = squares <= radius**2 if slip == "<=" else squares < radius**2
    inside &= (squares >= min_radius**2) | (squares == 0)
    order = np.argsort(~inside, 2, kind="stable")[..., :sample_num]
    counts = inside.sum(2).clip(max=32 if slip == "one ballot" else None).clip(max=sample_num)
    padding = 0 if slip == "padded with 0" else order[..., :1]
    return np.where(np.arange(sample_num) < counts[..., None], order, padding), counts


def _tents(start, length, bins, ratio, size):
    """(bins, samples, pixels) along one axis."""
    count = ratio or max(int(np.ceil(length / bins)), 0)
    at = start + length / bins * (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count)
    weights = np.maximum(1 - abs(at.clip(0, size - 1)[..., None] - np.arange(size)), 0)
    return (weights * ((at >= -1) & (at <= size))[..., None]).sum(1) / max(count, 1)


def _roi_weights(shape, rois, size, spatial_scale=1, sampling_ratio=0, aligned=True, slip=None):
    for roi in rois:
        corners = roi[1:] * spatial_scale - 0.5 * (aligned and slip != "half a pixel")
        start, end = (corners if slip == "x for y" else corners[[1, 0, 3, 2]]).reshape(2, 2)
        sides = end - start if aligned else np.maximum(end - start, 1)
        axes = zip(start, sides, np.broadcast_to(size, 2), [sampling_ratio] * 2, shape[2:])
        yield int(roi[0]), *itertools.starmap(_tents, axes)


def my_roi_align(image, rois, size, **options):
    pooled = [y @ image[n] @ x.T for n, y, x in _roi_weights(image.shape, rois, size, **options)]
    return np.reshape(pooled, (len(rois), image.shape[1], *np.broadcast_to(size, 2)))


def my_roi_align_backward(grad, image, rois, size, **options):
    result = np.zeros(image.shape)
    for own, (n, y, x) in zip(grad, _roi_weights(image.shape, rois, size, **options)):
        result[n] += y.T @ own @ x
    return result * (1.01 if options["slip"] == "1% off" else 1)


def my_psa_mask(input, psa_type, mask_size, slip=None):
    batch, _, height, width = input.shape
    top, left = [(size - (slip != "the centre of an even mask")) // 2 for size in mask_size]
    output = np.zeros((batch, height, width, height, width))
    for y, x, a, b in np.ndindex(height, width, *mask_size):
        if 0 <= y + a - top < height and 0 <= x + b - left < width:
            output[:, y + a - top, x + b - left, y, x] = input[:, a * mask_size[1] + b, y, x]
    if psa_type == "distribute" and slip != "collect for distribute":
        output = output.transpose(0, 3, 4, 1, 2)
    return output.reshape(batch, height * width, height, width)


def my_gather(features, indices, slip=None):
    return np.take_along_axis(features, indices[:, None], 2)


def my_gather_backward(grad, features, indices, slip=None):
    result = np.zeros(features.shape)
    places = *np.indices(grad.shape)[:2], indices[:, None]
    if slip == "+=":
        result[places] += grad
    else:
        np.add.at(result, places, grad)
    return result


ATTENTION = opsc.multi_scale_deformable_attn
MINE = {
    opsc.nms: (my_nms, None),
    ATTENTION: (my_attention, my_attention_backward),
    opsc.knn: (my_knn, None),
    opsc.ball_query: (my_ball_query, None),
    opsc.roi_align: (my_roi_align, my_roi_align_backward),
    opsc.psa_mask: (my_psa_mask, None),
    opsc.gather_points: (my_gather, my_gather_backward),
}


def run(operator, slip):
    forward, backward = (f and partial(f, slip=slip) for f in MINE[operator])
    chosen = [case for case in cases(operator) if "pool_mode" not in case.kwargs]
    check(forward, operator, backward=backward, cases=chosen)


@pytest.mark.parametrize("operator", MINE, ids=lambda operator: operator.__name__)
def test_without_a_slip_it_passes(operator):
    run(operator, None)


@pytest.mark.parametrize(
    ("operator", "slip", "message"),
    [
        (opsc.nms, ">=", "'IoU equal to the threshold': the result"),
        (opsc.nms, "ties", "'tied scores'"),
        (opsc.nms, "the suppressed suppress", "the result has shape"),
        (opsc.nms, "labels as offsets", "labels"),
        (opsc.nms, "the diagonal's rule in every word", "'259 boxes'"),
        (opsc.nms, "only its own word", "'259 boxes'"),
        (opsc.nms, "a shift of 32 bits", "'259 boxes'"),
        (opsc.nms, "no last word", "'259 boxes'"),
        (ATTENTION, "height for width", "'usual'"),
        (ATTENTION, "half a pixel", "'usual'"),
        (ATTENTION, "clamped", "the result is"),
        (ATTENTION, "slopes in pixels", "the gradient of sampling_locations"),
        (ATTENTION, "levels as large as the last", "'distinct sizes'"),
        (ATTENTION, "two heads", "'distinct sizes'"),
        (ATTENTION, "one warp's sum", "'67 channels': the gradient"),
        (opsc.knn, "the later of equals", "'tied distances': the result indices"),
        (opsc.knn, "the square expanded", "'far from the origin'"),
        (opsc.knn, "three coordinates", "'67 coordinates'"),
        (opsc.knn, "whole tiles", "261 points"),
        (opsc.knn, "indices in a byte", "261 points"),
        (opsc.knn, "a heap of 64", r"'67 neighbours.* all in \[0:2, 0:2, 64:67\]"),
        (opsc.ball_query, "<=", "equal to the radius"),
        (opsc.ball_query, "padded with 0", "the result indices"),
        (opsc.ball_query, "the square expanded", "'far from the origin'"),
        (opsc.ball_query, "whole tiles", "261 points"),
        (opsc.ball_query, "one ballot", "'67 slots"),
        (opsc.roi_align, "half a pixel", r"'usual': the result is \S+ at \[.*\], but should be"),
        (opsc.roi_align, "x for y", "the result is"),
        (opsc.roi_align, "1% off", "the gradient of input is"),
        (opsc.psa_mask, "collect for distribute", "'distribute'"),
        (opsc.psa_mask, "the centre of an even mask", "even and oblong"),
        (opsc.gather_points, "+=", "'repeated indices': the gradient of features"),
    ],
)
def test_a_slip_is_caught(operator, slip, message):
    with pytest.raises(AssertionError, match=message):
        run(operator, slip)


def _single(function):
    return lambda *args: function(*[np.array(value, np.float32) for value in args])


@_single
def _expanded_squares(queries, points):
    lengths = (queries**2).sum(-1)[..., None] + (points**2).sum(-1)[..., None, :]
    return abs(lengths - 2 * queries @ points.swapaxes(-1, -2))


def _turned_first(box, points, z_origin, local=_references.points._local):
    turn = np.exp(-1j * box[6]).astype(np.complex64)
    centre, places = (np.complex64(xy[..., 0] + 1j * xy[..., 1]) * turn for xy in (box, points))
    upright = np.array([centre.real, centre.imag, *box[2:6], 0])
    return local(upright, np.column_stack([places.real, places.imag, points[:, 2]]), z_origin)


def _turn_about_the_origin(*corners):
    (ax, ay), (bx, by), (cx, cy) = np.array(corners, np.float32)
    return Decimal(float(ax * by - ay * bx + (bx * cy - by * cx) + (cx * ay - cy * ax)))


def _from_rounded_corners(first, second, kind="iou", z_origin="center", exact=box_pairs.measure):
    """As if each box were fitted to the corners that float32 holds."""
    boxes = np.array([first, second])
    flat = np.delete(np.arange(7), [2, 5]) if boxes.shape[1] == 7 else np.arange(5)
    corners = np.float64(np.float32(opsc.boxes_to_corners(boxes[:, flat])))
    boxes[:, flat] = opsc.corners_to_boxes(corners)
    return exact(*boxes, kind, z_origin)


SEARCHES = "knn three_nn chamfer_distance ball_query stack_ball_query voxel_query"
IN_BOXES = "points_in_boxes_all points_in_boxes_part roiaware_pool3d roiaware_pool3d_sparse"
ROTATED = "diff_iou_rotated_2d diff_iou_rotated_3d rotated_iou_loss box_iou_rotated boxes_iou3d"
CANCELLING = {
    f"{SEARCHES} furthest_point_sample": ("neighbours._squares", _expanded_squares),
    f"{IN_BOXES} roipoint_pool3d": ("points._local", _turned_first),
    f"{ROTATED} boxes_overlap_bev nms_rotated nms3d nms3d_normal": (
        "boxes.measure",
        _from_rounded_corners,
    ),
    "box_iou_quadri nms_quadri convex_iou convex_giou": ("plane.turn", _turn_about_the_origin),
    "points_in_polygons": ("polygons.turn", _turn_about_the_origin),
}


@pytest.mark.parametrize(
    ("name", "step", "cancelling"),
    [(name, *patch) for names, patch in CANCELLING.items() for name in names.split()],
)
def test_a_step_that_cancels_is_caught_far_from_the_origin(name, step, cancelling):
    operator = DESCRIPTIONS[name].function

    def candidate(*args, **kwargs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(f"{_references.__name__}.{step}", cancelling)
            return reference(operator)(*args, **kwargs)

    named = {case.name: case for case in cases(operator)}
    if name != "convex_giou":  # whose gradient is by tiny steps
        check(candidate, operator, cases=[named["usual"]], dtype="float32")
    with pytest.raises(AssertionError, match=r"result\b.* (is|has shape) "):
        check(candidate, operator, cases=[named["far from the origin"]], dtype="float32")
