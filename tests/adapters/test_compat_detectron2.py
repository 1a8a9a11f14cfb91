"""detectron2's conventions, without its repository."""

import numpy as np
import pytest
from draw import random_boxes

import opsc
from opsc.testing import reference

torch = pytest.importorskip("torch")


@pytest.fixture
def rotated(load, device):
    """Calls one of its operators on arrays."""
    load("detectron2._C")

    def call(name, *arguments):
        given = [torch.tensor(a).to(device) if isinstance(a, np.ndarray) else a for a in arguments]
        result = getattr(torch.ops.detectron2, name)(*given)
        assert result.device.type == device
        return result.cpu().numpy()

    return call


def in_degrees(rows):
    return np.column_stack([rows[:, :-1], np.degrees(rows[:, -1]) + 720])


def test_its_boxes_turn_counter_clockwise_in_degrees(rotated, random):
    boxes, scores = random_boxes(random, (30,), 5), random.random(30)
    mirrored = boxes * [1, 1, 1, 1, -1]
    found = rotated("box_iou_rotated", in_degrees(boxes), in_degrees(boxes[:9]))
    expected = reference(opsc.box_iou_rotated)(mirrored, mirrored[:9])
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-6)
    kept = rotated("nms_rotated", in_degrees(boxes), scores, 0.2)
    assert 1 < len(kept) < 30 and [*kept] == [*reference(opsc.nms_rotated)(mirrored, scores, 0.2)]
    assert rotated("box_iou_rotated", np.zeros(0), boxes).shape == (0, 30)


@pytest.mark.parametrize("ratio", [-1, 2])
def test_its_rotated_pooling(rotated, random, ratio):
    image = random.standard_normal((2, 3, 9, 11))
    rois = np.array([[1, 9, 8, 7, 5, 0.4], [0, 3, 12, 11, 9, -2]])
    options = (2, 3), 0.5, max(ratio, 0), True, False
    expected = reference(opsc.roi_align_rotated)(image, rois, *options)
    found = rotated("roi_align_rotated_forward", image, in_degrees(rois), 0.5, 2, 3, ratio)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    sizes = 2, 3, *image.shape, ratio
    found = rotated("roi_align_rotated_backward", expected, in_degrees(rois), 0.5, *sizes)
    expected = reference(opsc.roi_align_rotated_backward)(expected, image, rois, *options)
    np.testing.assert_allclose(found, expected, atol=1e-10)


STRIDE, PADDING, DILATION = (2, 1), (1, 0), (1, 2)
OPTIONS = STRIDE, PADDING, DILATION, 2, 2
SHAPES = [(2, 4, 5, 6), (2, 24, 3, 4), (2, 12, 3, 4), (6, 2, 3, 2), (6,)]


def blanks(arrays):
    return [torch.full(array.shape, 7.0).double() for array in arrays]


def test_its_deformable_convolution_takes_widths_first(load, random):
    module = load("detectron2._C")
    arrays = [random.standard_normal(SHAPES[i]) for i in (0, 1, 3)]
    expected = [reference(opsc.deform_conv2d)(*arrays, *OPTIONS)]
    expected += reference(opsc.deform_conv2d_backward)(expected[0], *arrays, *OPTIONS)
    expected[3] *= 0.5
    (image, offset, weight), grad = map(torch.tensor, arrays), torch.tensor(expected[0])
    found, options = blanks(expected), (2, 3, *STRIDE[::-1], *PADDING[::-1], *DILATION[::-1], 2, 2)
    module.deform_conv_forward(image, weight, offset, found[0], None, None, *options, 64)
    module.deform_conv_backward_input(image, offset, grad, *found[1:3], weight, None, *options, 64)
    module.deform_conv_backward_filter(image, offset, grad, found[3], None, None, *options, 0.5, 64)
    torch.testing.assert_close(found, [*map(torch.tensor, expected)])
    with pytest.raises(RuntimeError, match="offset must have shape"):
        module.deform_conv_forward(image, weight, image, found[0], None, None, *options, 64)


@pytest.mark.parametrize("with_bias", [False, True])
def test_its_modulated_convolution_takes_heights_first(load, random, with_bias):
    module, arrays = load("detectron2._C"), [random.standard_normal(shape) for shape in SHAPES]
    image, offset, mask, weight, bias = map(torch.tensor, arrays)
    arrays[4] *= with_bias
    expected = [reference(opsc.modulated_deform_conv2d)(*arrays, *OPTIONS)]
    expected += reference(opsc.modulated_deform_conv2d_backward)(expected[0], *arrays, *OPTIONS)
    expected[5] = expected[5] if with_bias else np.full(6, 7.0)
    found, options = blanks(expected), (3, 2, *STRIDE, *PADDING, *DILATION, 2, 2, with_bias)
    given, buffers = (image, weight, bias, None, offset, mask), [found[i] for i in (1, 4, 5, 2, 3)]
    module.modulated_deform_conv_forward(*given, found[0], None, *options)
    module.modulated_deform_conv_backward(*given, None, *buffers, found[0], *options)
    torch.testing.assert_close(found, [*map(torch.tensor, expected)])
