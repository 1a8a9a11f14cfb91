"""cumm's tensor, which only carries arrays to and from spconv's voxel generator."""

from opsc._core.checks import Array


class Tensor:
    def __init__(self, array: Array) -> None:
        self._array, self.shape = array, list(array.shape)

    def numpy(self) -> Array:
        return self._array.copy()

    def numpy_view(self) -> Array:
        return self._array


from_numpy = Tensor
