"""The same values, as users bring them."""

import numpy as np


def sliced(array):
    wide = np.zeros([2 * size + 1 for size in array.shape], array.dtype)
    view = wide[(slice(1, None, 2),) * array.ndim + (...,)]
    view[...] = array
    return view


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


def record_field(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": lambda array: array.copy(order="F"),
    "sliced": sliced,
    "reversed": lambda array: np.flip(np.flip(array).copy()) if array.ndim else array,
    "channels_last": channels_last,
    "big_endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "record_field": record_field,
}
