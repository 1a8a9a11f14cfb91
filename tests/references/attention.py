import numpy as np


def _psa_moves(height, width, psa_type, mask_size, centre):
    mh, mw = np.broadcast_to(mask_size, 2).tolist()
    centre = centre or ((mh - 1) // 2, (mw - 1) // 2)
    for h, w, i, j in np.ndindex(height, width, height, width):
        a, b = i - h + centre[0], j - w + centre[1]
        if 0 <= a < mh and 0 <= b < mw:
            collect = psa_type in ("collect", 0)
            yield (a * mw + b, h, w), (i * width + j, h, w) if collect else (h * width + w, i, j)


def psa_mask(input, psa_type, mask_size, centre=None):
    batch, _, height, width = input.shape
    output = np.zeros((batch, height * width, height, width))
    for source, target in _psa_moves(height, width, psa_type, mask_size, centre):
        output[(slice(None), *target)] = input[(slice(None), *source)]
    return output


def psa_mask_backward(grad, input, psa_type, mask_size, centre=None):
    result = np.zeros(input.shape)
    for source, target in _psa_moves(*input.shape[2:], psa_type, mask_size, centre):
        result[(slice(None), *source)] = grad[(slice(None), *target)]
    return [result]
