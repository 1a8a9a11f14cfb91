"""Other libraries' versions of the operators. Conversion of their inputs is never timed."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from harness import Rival, Run, assert_close
from scenes import Floats

import opsc

Check = Callable[[Any, Any], None]


def torch_rival(
    name: str,
    load: Callable[[], Callable[..., Any]],
    *arrays: Any,
    grad: Floats | None = None,
    check: Check | None = assert_close,
    speedup: float = 1,
    constant: Sequence[int] = (),
) -> Rival:
    """Times the function that `load` returns or, given `grad`, its backward pass alone.

    The arrays at the `constant` positions get no gradient.
    """

    def prepare() -> Run:
        import torch

        function = load()
        tensors = [torch.tensor(array) for array in arrays]
        if grad is None:
            return lambda: function(*tensors)
        leaves = [t.requires_grad_() for i, t in enumerate(tensors) if i not in constant]
        output, upstream = function(*tensors), torch.tensor(grad)
        return lambda: torch.autograd.grad(output, leaves, upstream, retain_graph=True)

    return Rival(name, prepare, check, speedup, spins=True)


def mmcv(call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``mmcv.ops`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("mmcv.ops"))

    return torch_rival("mmcv", load, *arrays, **options)


def mmcv_function(
    name: str, arrays: Sequence[Any], arguments: Sequence[Any] = (), **options: Any
) -> Rival:
    return mmcv(lambda ops, *tensors: getattr(ops, name)(*tensors, *arguments), *arrays, **options)


def torchvision(call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``torchvision.ops`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("torchvision.ops"))

    return torch_rival("torchvision", load, *arrays, **options)


def pytorch(name: str, call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``torch`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("torch"))

    return torch_rival(name, load, *arrays, **options)


def openvino(build: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`build` takes the operator set and a node for each array. Memory is shared both ways."""

    def prepare() -> Run:
        import openvino as ov
        from openvino import opset13

        nodes = [opset13.parameter(array.shape, array.dtype) for array in arrays]
        model = ov.Model([build(opset13, *nodes).output(0)], nodes)
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": opsc.get_num_threads(),
        }
        settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
        request = ov.compile_model(model, "CPU", settings).create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]

    return Rival("OpenVINO", prepare, spins=True, **options)


def mostly_close(ours: Any, theirs: Any) -> None:
    """For peers whose float32 polygon code is wrong on a few pairs."""
    wrong = np.count_nonzero(~(np.abs(ours - np.asarray(theirs)) < 1e-3))
    assert wrong <= 1e-3 * np.count_nonzero(ours), f"{wrong} results differ"


def shift_and_multiply(
    compiled: bool, max_displacement: int, stride: int = 1, dilation_patch: int = 1
) -> Callable[..., Any]:
    import torch

    reach = max_displacement * dilation_patch
    shifts = range(0, 2 * reach + 1, dilation_patch)

    def correlate(first: Any, second: Any) -> Any:
        height, width = first.shape[2:]
        first, padded = first[..., ::stride, ::stride], torch.nn.functional.pad(second, [reach] * 4)
        planes = [
            (first * padded[..., y : y + height : stride, x : x + width : stride]).sum(1)
            for y in shifts
            for x in shifts
        ]
        return torch.stack(planes, 1).unflatten(1, (len(shifts), len(shifts)))

    if not compiled:
        return correlate
    torch.compiler.reset()
    torch._functorch.config.donated_buffer = False  # backward runs many times
    return torch.compile(correlate, dynamic=False, fullgraph=True)


def banded_bmm(
    max_displacement: int, stride: int = 1, dilation_patch: int = 1
) -> Callable[..., Any]:
    """One product of rows for each vertical shift, of which only a band is kept.

    Positions that no displacement connects go to separate images first, so that they never meet.
    """
    import torch

    reach, step = max_displacement, dilation_patch // stride
    patch = 2 * reach + 1

    def by_rows(image: Any) -> Any:
        """(H, images, W, C), so that a vertical shift is a contiguous slice."""
        lattices = image[..., ::stride, ::stride].unflatten(3, (-1, step)).unflatten(2, (-1, step))
        return lattices.permute(2, 0, 3, 5, 4, 1).flatten(1, 3).contiguous()

    def correlate(first: Any, second: Any) -> Any:
        a, b = by_rows(first), torch.nn.functional.pad(by_rows(second), [0, 0, reach, reach])
        height, images, width, _ = a.shape
        volume = a.new_zeros(patch, height, images, width, patch)
        for shift in range(max(-reach, 1 - height), min(reach, height - 1) + 1):
            top, bottom = max(-shift, 0), min(height - shift, height)
            products = a[top:bottom] @ b[top + shift : bottom + shift].mT
            *outer, row, _ = products.stride()
            band = products.as_strided((*products.shape[:3], patch), (*outer, row + 1, 1))
            volume[shift + reach, top:bottom] = band
        volume = volume.unflatten(2, (-1, step, step)).permute(2, 0, 6, 1, 3, 5, 4)
        return volume.reshape(-1, patch, patch, height * step, width * step)

    return correlate


def correlation_sampler(max_displacement: int, **options: int) -> Callable[..., Any]:
    from spatial_correlation_sampler import SpatialCorrelationSampler

    return SpatialCorrelationSampler(patch_size=2 * max_displacement + 1, **options)


def numpy_block_matching(first: Floats, second: Floats, block: int, reach: int) -> Floats:
    size, patch = first.shape[-1], 2 * reach + 1
    tiles = (size // block, block) * 2
    padded, blocks = np.pad(second[0, 0], reach), first.reshape(tiles)
    sums = [
        np.einsum("aibj,aibj->ab", blocks, padded[y : y + size, x : x + size].reshape(tiles))
        for y, x in np.ndindex(patch, patch)
    ]
    return np.reshape(sums, (1, patch, patch, *tiles[::2]))


def grid_sample(padding: str = "zeros") -> Callable[..., Any]:
    """Takes (N, 2, rows, columns) coordinates in pixels, as opsc does."""
    import torch

    def sample(image: Any, coords: Any) -> Any:
        height, width = image.shape[2:]
        grid = coords * coords.new_tensor([2 / (width - 1), 2 / (height - 1)])[:, None, None] - 1
        return torch.nn.functional.grid_sample(
            image, grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=True
        )

    return sample


def grid_sample_warp() -> Callable[..., Any]:
    import torch

    sample = grid_sample()
    positions = functools.cache(
        lambda size: torch.tensor(np.indices(size, np.float32)[::-1].copy())
    )
    return lambda image, flow: sample(image, flow + positions(flow.shape[2:]))


def lookup_on_demand(radius: int) -> Callable[..., Any]:
    """A batch of the window's rows, since grid_sample has one thread for each image."""
    import torch

    sample, steps = grid_sample(), torch.arange(-radius, radius + 1.0)

    def look_up(first: Any, second: Any, coords: Any) -> Any:
        images = second.expand(len(steps), -1, -1, -1)
        offsets = [torch.stack([steps, dy.expand_as(steps)], 1)[..., None, None] for dy in steps]
        return torch.stack([(sample(images, coords + row) * first).sum(1) for row in offsets])[None]

    return look_up


def raft_all_pairs() -> Callable[..., Any]:
    """RAFT's own way, for one pair of images: 12 iterations over a volume of 4 levels."""
    import torch

    sample, steps = grid_sample(), torch.arange(-4, 5.0)
    window = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))

    def run(first: Any, second: Any, coords: Any) -> list[Any]:
        size = first.shape[2:]
        levels = [(first[0].flatten(1).T @ second[0].flatten(1)).view(-1, 1, *size)]
        for _ in range(3):
            levels.append(torch.nn.functional.avg_pool2d(levels[-1], 2))
        centres = coords[0].flatten(1).T[..., None, None]
        for _ in range(12):
            windows = [sample(level, centres / 2**i + window) for i, level in enumerate(levels)]
        return [found.view(1, *size, 9, 9).permute(0, 3, 4, 1, 2) for found in windows]

    return run


def torch_peak_megabytes(rival: Rival) -> float | None:
    """From PyTorch's own record of its allocations."""
    try:
        from torch.profiler import profile
    except ImportError:
        return None
    run = rival.prepare()
    with profile(profile_memory=True) as record:
        run()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max() / 1e6


def _psa_view(masks: Floats, psa_type: str, size: int) -> Floats:
    """The attention map as a view. The mask must reach the whole map from every position."""
    batch, _, height, width = masks.shape
    n, c, h, w = masks.strides
    start = masks[:, (size - 1) // 2 * (size + 1) :]
    target, position = (size * c, c), (h - size * c, w - c)
    strides = (*target, *position) if psa_type == "collect" else (*position, *target)
    return np.lib.stride_tricks.as_strided(
        start, (batch, height, width, height, width), (n, *strides)
    )


def numpy_psa_mask(masks: Floats, psa_type: str, size: int) -> Floats:
    batch, _, height, width = masks.shape
    if (margin := max(height, width) - 1 - (size - 1) // 2) > 0:
        padded = np.pad(
            masks.reshape(batch, size, size, -1), [(0, 0), *[(margin, margin)] * 2, (0, 0)]
        )
        masks, size = padded.reshape(batch, -1, height, width), size + 2 * margin
    return _psa_view(masks, psa_type, size).copy().reshape(batch, -1, height, width)


def numpy_psa_mask_backward(grad: Floats, psa_type: str, size: int) -> Floats:
    batch, _, height, width = grad.shape
    margin = max(max(height, width) - 1 - (size - 1) // 2, 0)
    wide = size + 2 * margin
    masks = np.zeros((batch, wide * wide, height, width), grad.dtype)
    _psa_view(masks, psa_type, wide)[...] = grad.reshape(batch, height, width, height, width)
    kept = slice(margin, margin + size)
    return masks.reshape(batch, wide, wide, -1)[:, kept, kept].reshape(batch, -1, height, width)


class NumpyPooling:
    """Culls with a sweep along x, sorts the hits by voxel, and reduces runs. It has no cap."""

    def __init__(self, rois: Floats, pts: Floats, features: Floats, size: int, mode: str) -> None:
        self.rois, self.pts, self.features, self.size, self.mode = rois, pts, features, size, mode

    def forward(self) -> Floats:
        rois, size = self.rois.astype(np.float64), self.size
        by_x = np.argsort(self.pts[:, 0])
        x, y, z = np.ascontiguousarray(self.pts[by_x].T, np.float64)
        radii = np.hypot(rois[:, 3], rois[:, 4]) / 2
        begins, ends = np.searchsorted(x, [rois[:, 0] - radii, rois[:, 0] + radii])
        near = [
            a + np.flatnonzero(abs(y[a:b] - cy) < r)
            for a, b, cy, r in zip(begins, ends, rois[:, 1], radii)
        ]
        roi, point = np.repeat(np.arange(len(rois)), [len(n) for n in near]), np.concatenate(near)
        cos, sin, box = np.cos(rois[:, 6])[roi], np.sin(rois[:, 6])[roi], rois[roi].T
        dx, dy = x[point] - box[0], y[point] - box[1]
        local = np.stack([dx * cos + dy * sin, dy * cos - dx * sin, z[point] - box[2]]) / box[3:6]
        local[:2] += 0.5
        inside = ((local >= 0) & (local < 1)).all(0)
        cell = np.ravel_multi_index(
            (roi[inside], *(local[:, inside] * size).astype(int)), (len(rois), size, size, size)
        )
        order = np.argsort(cell)
        self.points, self.cells = by_x[point[inside][order]], cell[order]
        starts = np.flatnonzero(np.diff(self.cells, prepend=-1))
        counts = np.diff(starts, append=len(order))
        self.counts = np.repeat(counts, counts)[:, None].astype(np.float32)
        self.output = np.zeros((len(rois) * size**3, self.features.shape[1]), np.float32)
        if self.mode == "max":
            pooled = np.maximum.reduceat(self.features[self.points], starts)
        else:
            pooled = np.add.reduceat(self.features[self.points], starts) / counts[:, None]
        self.output[self.cells[starts]] = pooled
        return self.output.reshape(len(rois), size, size, size, -1)

    def backward(self, grad: Floats) -> Floats:
        shares = grad.reshape(self.output.shape)[self.cells]
        if self.mode == "max":
            shares *= self.features[self.points] == self.output[self.cells]
        else:
            shares /= self.counts
        sums = [np.bincount(self.points, column, len(self.pts)) for column in shares.T]
        return np.stack(sums, 1, dtype=np.float32)


def _polygons(boxes: Floats) -> Any:
    import shapely

    return shapely.polygons(opsc.boxes_to_corners(boxes.astype(np.float64)))


def _polygon_iou(first: Any, second: Any) -> Any:
    import shapely

    common = shapely.area(shapely.intersection(first, second))
    return common / (shapely.area(first) + shapely.area(second) - common)


def shapely_aligned(boxes1: Floats, boxes2: Floats) -> Rival:
    def prepare() -> Run:
        first, second = _polygons(boxes1), _polygons(boxes2)
        return lambda: _polygon_iou(first, second)

    return Rival("Shapely", prepare)


def iou_by_tree(first: Any, second: Any) -> Floats:
    from shapely import STRtree

    i, j = STRtree(second).query(first, "intersects")
    iou = np.zeros((len(first), len(second)), np.float32)
    iou[i, j] = _polygon_iou(first[i], second[j])
    return iou


def shapely_pairwise(boxes1: Floats, boxes2: Floats) -> Rival:
    return Rival(
        "Shapely STRtree",
        lambda: functools.partial(iou_by_tree, _polygons(boxes1), _polygons(boxes2)),
    )


def shapely_nms(boxes: Floats, scores: Floats, threshold: float) -> Rival:
    def prepare() -> Run:
        from shapely import STRtree

        polygons = _polygons(boxes)

        def run() -> Any:
            tree, undecided, kept = STRtree(polygons), np.ones(len(boxes), bool), []
            for i in np.argsort(-scores):
                if undecided[i]:
                    kept.append(i)
                    undecided[i] = False
                    near = tree.query(polygons[i], "intersects")
                    near = near[undecided[near]]
                    undecided[near] = _polygon_iou(polygons[i], polygons[near]) <= threshold
            return np.array(kept)

        return run

    return Rival("Shapely STRtree", prepare)


def _in_degrees(boxes: Floats, sign: int = 1) -> Any:
    return boxes * np.array([1, 1, 1, 1, sign * 180 / np.pi])


def powerboxes_pairwise(boxes1: Floats, boxes2: Floats) -> list[Rival]:
    def rival(name: str) -> Rival:
        def prepare() -> Run:
            function = getattr(importlib.import_module("powerboxes"), name)
            first, second = _in_degrees(boxes1), _in_degrees(boxes2)
            return lambda: function(first, second)

        label = "powerboxes" + ", parallel" * name.startswith("parallel")
        return Rival(label, prepare, lambda ours, theirs: mostly_close(ours, 1 - theirs))

    return [rival("rotated_iou_distance"), rival("parallel_rotated_iou_distance")]


def powerboxes_nms(boxes: Floats, scores: Floats, threshold: float) -> list[Rival]:
    def rival(name: str) -> Rival:
        def prepare() -> Run:
            function = getattr(importlib.import_module("powerboxes"), name)
            arrays = _in_degrees(boxes), scores.astype(np.float64)
            return lambda: function(*arrays, threshold, 0.0)

        return Rival("powerboxes" + ", R-tree" * name.startswith("rtree"), prepare)

    return [rival("rotated_nms"), rival("rtree_rotated_nms")]


def torchvision_pairwise(boxes1: Floats, boxes2: Floats) -> Rival:
    def load() -> Callable[..., Any]:
        from torchvision.ops import box_iou

        if "cxcywhr" not in (box_iou.__doc__ or ""):
            raise ImportError("this version has no rotated box_iou")
        return lambda first, second: box_iou(first, second, fmt="cxcywhr")

    arrays = [_in_degrees(boxes, -1).astype(np.float32) for boxes in (boxes1, boxes2)]
    return torch_rival("torchvision", load, *arrays, check=mostly_close)
