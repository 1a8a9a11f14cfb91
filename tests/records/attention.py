import numpy as np
from cases import Record, call

import opsc


def _samples(random):
    for psa_type in ("collect", "distribute"):
        for (n, *map), mask in [((1, 3, 19), (5, 37)), ((1, 2, 9), (8, 24))]:
            input = random.standard_normal((n, mask[0] * mask[1], *map))
            yield call({"input": input}, psa_type=psa_type, mask_size=mask)


def _generate(draw):
    mask = draw.int(1, 6), draw.int(1, 30)
    input = draw.normal(draw.size(2), mask[0] * mask[1], draw.size(4), draw.size(20))
    return call({"input": input}, psa_type=draw.int(0, 1), mask_size=mask)


def _tail(random, n):
    input = random.standard_normal((1, n + 3, 1, n))
    return call({"input": input}, psa_type=n // 2 % 2, mask_size=(1, n + 3))


def _huge(random):
    input = random.random((1, 1, 216, 216), np.float32) + 1
    output = opsc.psa_mask(input, "distribute", 1).reshape(216**2, 216**2)
    return output, output.diagonal(), input.ravel()


def _attention(random, batch, queries, heads, channels, shapes, points):
    shapes = np.reshape(shapes, (-1, 2)).astype(np.int64)
    options = {"points_per_level": points} if isinstance(points, tuple) else {}
    each = batch, queries, heads, *([sum(points)] if options else [len(shapes), points])
    areas = shapes.prod(1)
    return call(
        {
            "value": random.standard_normal((batch, areas.sum(), heads, channels)),
            "spatial_shapes": shapes,
            "level_start_index": areas.cumsum() - areas,
            "sampling_locations": random.uniform(-0.3, 1.3, (*each, 2)),
            "attention_weights": random.standard_normal(each),
        },
        **options,
    )


def _any_attention(draw):
    shapes = [(draw.size(4), draw.size(5)) for _ in range(draw.size(3))]
    sizes = draw.size(2), draw.size(4), draw.size(3), draw.size(40)
    is_uneven = shapes and draw.int(0, 2) == 0
    points = tuple(draw.size(7) for _ in shapes) if is_uneven else draw.size(7)
    arrays, options = _attention(draw.random, *sizes, shapes, points)
    draw.spoiled(arrays["sampling_locations"], [np.nan, np.inf, -np.inf, 0.0, 0.5, 1.0, -1e30])
    draw.spoiled(arrays["value"])
    return call(arrays, **options)


def _mmcv_attention(ops, value, shapes, starts, *points):
    return ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(value, shapes, *points)


RECORDS = [
    Record(
        "multi_scale_deformable_attn",
        _any_attention,
        lambda random, n: _attention(random, 1, 2, 1, n, [(2, 3)], n),
        samples=lambda random: [
            _attention(random, 1, 9, 3, 75, [(3, 2), (1, 4), (2, 2)], 6),
            _attention(random, 2, 3, 2, 5, [(4, 3), (2, 3), (1, 2)], (3, 6, 3)),
            _attention(random, 1, 2, 1, 3, [(3, 2), (2, 2), (2, 5), (1, 1)], (11, 0, 8, 1)),
        ],
        errors=[
            ({"spatial_shapes": [[3, 4], [4, 3]]}, "spatial_shapes and level_start_index"),
            ({"spatial_shapes": [[3, 4], [-4, -2]]}, "spatial_shapes"),
            ({"level_start_index": [0, 13]}, "level_start_index"),
            ({"attention_weights": np.ones((2, 3, 2, 4))}, "attention_weights"),
            ({"points_per_level": [4]}, "points_per_level must have a count for each"),
            ({"points_per_level": [1] * 65}, "points_per_level must have 1 to 64 sizes"),
            ({"points_per_level": [5, -1]}, "points_per_level"),
            ({"points_per_level": [1, 3]}, r"sampling_locations must have shape \(2, Q, 2, 4, 2\)"),
        ],
        gradients=["value", "sampling_locations", "attention_weights"],
        tangents=["value", "sampling_locations", "attention_weights"],
        dtype_from=["value", "sampling_locations", "attention_weights"],
        emptied=lambda arrays: ["value", "sampling_locations", "attention_weights"],
        uses_scratch=True,
        mmcv=_mmcv_attention,
        fixed_in_mmcv={"points_per_level": None},
    ),
    Record(
        "psa_mask",
        _generate,
        _tail,
        samples=_samples,
        errors=[({"mask_size": 2}, r"input must have shape \(N, 4, H, W\), got \(2, 9, 4, 4\)")],
        gradients=["input"],
        tangents=["input"],
        uses_scratch=True,
        backward_takes_inputs=False,
        huge=_huge,
        module=lambda modules, **options: modules.PSAMask(**options),
        mmcv=lambda ops, input, **options: ops.PSAMask(**options)(input),
    ),
]
