from functools import partial

import numpy as np
from cases import Record, call
from draw import DENORMAL


def _logits(random, rows, classes, background, weighted=False, **options):
    arrays = {
        "input": 3 * random.standard_normal((rows, classes)),
        "target": random.integers(-1, classes + background, rows),
    }
    return call(arrays | ({"weight": random.random(classes)} if weighted else {}), **options)


def _samples(background, random):
    yield _logits(random, 9, 5, background, gamma=2.0, alpha=0.25, reduction="none")
    yield _logits(random, 30, 19, background, True, gamma=1.5, alpha=0.4, reduction="mean")
    yield _logits(random, 7, 2, background, gamma=0, alpha=0.5, reduction="sum")


def _any_logits(background, draw):
    arrays, options = _logits(
        draw.random,
        draw.size(6),
        draw.size(20),
        background,
        draw.one_of(False, True),
        gamma=draw.one_of(0, 0.5, 1, 2, 3.5),
        reduction=draw.one_of("none", "mean", "sum"),
    )
    draw.spoiled(arrays["input"], [DENORMAL, 0.0, 18.0, -90.0, 1e3, -1e3])
    return arrays, options


def _record(name, module, background):
    return Record(
        name,
        partial(_any_logits, background),
        lambda random, n: _logits(random, 3, n, background, reduction="none"),
        samples=partial(_samples, background),
        errors=[
            ({"target": np.full(6, 3 + background)}, "target must hold indices"),
            ({"weight": np.ones(4)}, "weight must have shape"),
            ({"gamma": -1}, "gamma"),
        ],
        gradients=["input", "weight"],
        constant_in_mmcv=["weight"],
        tangents=["input"] * background,
        dtype_from=["input"],
        emptied=lambda arrays: ["input", "target"],
        in_torch=lambda ops, input, target, weight=None, **options: getattr(ops, name)(
            input, target, weight=weight, **options
        ),
        module=lambda modules, **options: getattr(modules, module)(**options),
    )


RECORDS = [
    _record("sigmoid_focal_loss", "SigmoidFocalLoss", 1),
    _record("softmax_focal_loss", "SoftmaxFocalLoss", 0),
]
