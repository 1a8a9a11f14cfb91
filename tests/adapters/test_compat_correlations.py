"""The correlations of the sampler, FlowNet2 and RAFT, against their definitions in PyTorch."""

import itertools
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

import opsc.compat  # noqa: E402


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def with_gradients(output, inputs):
    """The output serves as its own gradient."""
    return [output, *torch.autograd.grad(output, inputs, output)]


def shifted(image, down, across):
    """Each pixel gets the one that far from it, or 0."""
    margin, (height, width) = max(abs(down), abs(across)), image.shape[2:]
    padded = functional.pad(image, [margin] * 4)
    return padded.narrow(2, margin + down, height).narrow(3, margin + across, width)


def sampler_by_shifts(first, second, kernel, patch, stride, padding, dilation, step):
    shifts = [[(i - (n - 1) // 2) * s for i in range(n)] for n, s in zip(patch, step)]
    products = [(first * shifted(second, *by)).sum(1) for by in itertools.product(*shifts)]
    ones = first.new_ones(len(products), 1, *kernel)
    sums = functional.conv2d(
        torch.stack(products, 1), ones, None, stride, padding, dilation, len(products)
    )
    return sums.unflatten(1, patch)


# The kernel, the patch, the stride, the padding, the dilation and the patch's dilation.
SAMPLERS = [
    [(1, 1), (3, 3), (1, 1), (0, 0), (1, 1), (2, 2)],
    [(2, 3), (4, 2), (2, 1), (1, 2), (1, 2), (2, 3)],
    [(3, 2), (1, 6), (1, 3), (0, 1), (2, 1), (1, 1)],
]


@pytest.mark.parametrize("options", SAMPLERS)
def test_the_samplers_backend(load, options):
    module, inputs = load("sampler_backend"), leaves(*[(2, 3, 7, 9)] * 2)
    expected = with_gradients(sampler_by_shifts(*inputs, *options), inputs)
    flat = [*itertools.chain(*options[:2], *options[3:], options[2])]
    found = [module.forward(*inputs, *flat), *module.backward(*inputs, expected[0], *flat)]
    torch.testing.assert_close(found, expected)
    with pytest.raises(TypeError, match=r"the options must be kH, .* got 11 values"):
        module.forward(*inputs, *flat[1:])


@pytest.mark.parametrize("options", SAMPLERS)
def test_the_samplers_module(options, device):
    opsc.compat.install()
    from spatial_correlation_sampler import SpatialCorrelationSampler

    stored = pickle.dumps(SpatialCorrelationSampler(*options))
    assert b"spatial_correlation_sampler.spatial_correlation_sampler" in stored
    inputs = leaves(*[(2, 3, 7, 9)] * 2)
    found = pickle.loads(stored)(*[tensor.to(device) for tensor in inputs]).cpu()
    expected = sampler_by_shifts(*inputs, *options)
    torch.testing.assert_close(with_gradients(found, inputs), with_gradients(expected, inputs))


def flownet_by_shifts(first, second, padding, kernel, reach, stride, step):
    radius, (first, second) = (
        (kernel - 1) // 2,
        functional.pad(torch.stack([first, second]), [padding] * 4),
    )
    shifts = range(-(reach // step) * step, reach + 1, step)
    products = [(first * shifted(second, y, x)).mean(1) for y in shifts for x in shifts]
    window = first.new_ones(len(products), 1, 2 * radius + 1, 2 * radius + 1) / kernel**2
    sums = functional.conv2d(torch.stack(products, 1), window, padding=radius, groups=len(products))
    rows, columns = (slice(reach, n - reach - 2 * radius, stride) for n in first.shape[2:])
    return sums[..., rows, columns]


@pytest.mark.parametrize(
    "options",
    [
        (4, 1, 4, 1, 1),
        (4, 1, 4, 1, 2),
        (0, 1, 2, 2, 1),
        (3, 3, 3, 2, 2),
        (5, 3, 1, 3, 1),
        (1, 4, 2, 1, 1),
    ],
)
def test_flownets_resizes_the_callers_tensors(load, options):
    module, inputs = load("correlation_cuda"), leaves(*[(2, 3, 8, 11)] * 2)
    expected = with_gradients(flownet_by_shifts(*inputs, *options), inputs)
    scratch = [inputs[0].new(), inputs[0].new()]
    found = [inputs[0].new(), inputs[0].new(), inputs[0].new_ones(5)]
    assert module.forward(*inputs, *scratch, found[0], *options, 1) == 1
    assert module.backward(*inputs, *scratch, expected[0], *found[1:], *options, 1) == 1
    torch.testing.assert_close(found, expected)


def test_flownets_refuses_what_does_not_fit(load):
    module, image, output = load("correlation_cuda"), torch.ones(1, 2, 4, 4), torch.ones(3)
    with pytest.raises(ValueError, match="max_displacement and kernel_size leave nothing"):
        module.forward(image, image, None, None, output, 0, 1, 2, 1, 1, 1)
    with pytest.raises(TypeError, match="grad_input2 must have dtype float32"):
        grad = torch.ones(1, 9, 4, 4)
        module.backward(image, image, None, None, grad, output, output.long(), *[1] * 6)
    assert output.tolist() == [1, 1, 1]


def test_rafts_windows_run_down_their_columns(load, monkeypatch):
    monkeypatch.delenv("OPSC_HOST_FALLBACK", raising=False)  # the lookup has no GPU kernel
    module, (*inputs, coords) = (
        load("alt_cuda_corr"),
        leaves((2, 4, 5, 3), (2, 3, 6, 3), (2, 2, 4, 5, 2)),
    )
    coords, steps = (2 * coords + 2).detach(), torch.arange(-1, 2)
    across, down = (
        (1 - (coords[..., axis, None, None] + steps[:, None] - torch.arange(size)).abs()).relu()
        for axis, size in enumerate([6, 3])
    )
    windows = torch.einsum("bhwc,byxc,bnhwix,bnhwjy->bnijhw", *inputs, across, down).flatten(2, 3)
    found = [*module.forward(*inputs, coords, 1), *module.backward(*inputs, coords, windows, 1)]
    torch.testing.assert_close(found, [*with_gradients(windows, inputs), 0 * coords])
    with pytest.raises(ValueError, match="corr_grad must have shape"):
        module.backward(*inputs, coords, windows, 2)
