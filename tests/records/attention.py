import numpy as np
from cases import Record, call

import opsc


def _samples(random):
    for psa_type in ("collect", "distribute"):
        for (n, *map), mask in [((2, 3, 4), (3, 2)), ((1, 3, 19), (5, 37)), ((1, 2, 9), (8, 24))]:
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


RECORDS = [
    Record(
        "psa_mask",
        _samples,
        _generate,
        _tail,
        errors=[({"mask_size": 3}, r"input must have shape \(N, 9, H, W\), got \(2, 6, 3, 4\)")],
        gradients=["input"],
        uses_scratch=True,
        backward_takes_inputs=False,
        huge=_huge,
        module=lambda modules, **options: modules.PSAMask(**options),
        mmcv=lambda ops, input, **options: ops.PSAMask(**options)(input),
    )
]
