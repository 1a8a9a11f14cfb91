import itertools

import numpy as np


def _correlation_terms(
    shape,
    kernel_size=1,
    max_displacement=None,
    stride=1,
    padding=0,
    dilation=1,
    dilation_patch=1,
    patch_size=3,
    offset=0,
):
    """The output's shape, and for each patch cell and tap the positions that both images have."""
    if max_displacement is not None:
        patch_size = 2 * np.array(max_displacement) + 1
    options = kernel_size, patch_size, stride, padding, dilation, dilation_patch, offset
    axes, patch, sizes = [], [], []
    for axis, size in enumerate(shape[2:]):
        k, cells, s, pad, d, dp, shift = (int(np.broadcast_to(o, 2)[axis]) for o in options)
        out = np.arange((size + 2 * pad - d * (k - 1) - 1) // s + 1)
        axes.append([])
        for p, u in np.ndindex(cells, k):
            first = out * s - pad + u * d
            second = first + (p - (cells - 1) // 2) * dp + shift
            ok = (first >= 0) & (first < size) & (second >= 0) & (second < size)
            axes[-1].append((p, out[ok], first[ok], second[ok]))
        patch.append(cells)
        sizes.append(len(out))
    terms = [
        (p, q, (..., y[:, None], x), (..., r1[:, None], s1), (..., r2[:, None], s2))
        for (p, y, r1, r2), (q, x, s1, s2) in itertools.product(*axes)
    ]
    return (shape[0], *patch, *sizes), terms


def correlation(input1, input2, scale=1.0, **options):
    shape, terms = _correlation_terms(input1.shape, **options)
    output = np.zeros(shape)
    for p, q, out, first, second in terms:
        output[:, p, q][out] += scale * (input1[first] * input2[second]).sum(1)
    return output


def correlation_backward(grad, input1, input2, scale=1.0, **options):
    grad1, grad2 = np.zeros(input1.shape), np.zeros(input2.shape)
    for p, q, out, first, second in _correlation_terms(input1.shape, **options)[1]:
        upstream = scale * grad[:, p, q][out][:, None]
        grad1[first] += upstream * input2[second]
        grad2[second] += upstream * input1[first]
    return [grad1, grad2]


def _warp_taps(flow):
    """Each pixel, with its taps on the image as (row, column, weight, its slopes by dx and dy)."""
    batch, _, height, width = flow.shape
    for n, y, x in np.ndindex(batch, height, width):
        dx, dy = flow[n, :, y, x]
        taps = None if np.isnan(dx) or np.isnan(dy) else []
        if np.isfinite(dx) and np.isfinite(dy):
            fx, fy = dx - np.floor(dx), dy - np.floor(dy)
            for i, j in np.ndindex(2, 2):
                row, column = y + int(np.floor(dy)) + i, x + int(np.floor(dx)) + j
                wx, wy = (fx if j else 1 - fx), (fy if i else 1 - fy)
                if 0 <= row < height and 0 <= column < width:
                    taps.append((row, column, wx * wy, (2 * j - 1) * wy, (2 * i - 1) * wx))
        yield n, y, x, taps


def flow_warp(input, flow):
    output = np.zeros(input.shape)
    for n, y, x, taps in _warp_taps(flow):
        if taps is None:
            output[n, :, y, x] = np.nan
        for row, column, weight, _, _ in taps or []:
            output[n, :, y, x] += weight * input[n, :, row, column]
    return output


def flow_warp_backward(grad, input, flow):
    grad_input, grad_flow = np.zeros(input.shape), np.zeros(flow.shape)
    for n, y, x, taps in _warp_taps(flow):
        if taps is None:
            grad_flow[n, :, y, x] = np.nan
        for row, column, weight, *slopes in taps or []:
            grad_input[n, :, row, column] += weight * grad[n, :, y, x]
            grad_flow[n, :, y, x] += np.array(slopes) * (
                grad[n, :, y, x] @ input[n, :, row, column]
            )
    return [grad_input, grad_flow]
