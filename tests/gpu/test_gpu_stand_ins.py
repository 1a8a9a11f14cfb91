"""The stand-ins on CUDA tensors. Those for extensions take the CPU's own tests again."""

import functools
import importlib
from types import SimpleNamespace

import pytest
import stand_ins

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

from adapters.test_compat_correlations import *  # noqa: E402, F403
from adapters.test_compat_detectron2 import *  # noqa: E402, F403
from adapters.test_compat_extensions import *  # noqa: E402, F403

import opsc.compat  # noqa: E402


@pytest.fixture(autouse=True)
def without_staging(monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")


def through_cuda(function):
    """Calls an entry point on CUDA copies of its tensors, and copies them all back."""

    def to_cpu(result):
        if isinstance(result, list | tuple):
            return [*map(to_cpu, result)]
        assert not isinstance(result, torch.Tensor) or result.is_cuda
        return result.cpu() if isinstance(result, torch.Tensor) else result

    @functools.wraps(function)
    def call(*arguments):
        moved = [a.detach().cuda() if isinstance(a, torch.Tensor) else a for a in arguments]
        result = function(*moved)
        for given, copy in zip(arguments, moved):
            if isinstance(given, torch.Tensor) and not torch.equal(given, copy.cpu()):
                (given if given.shape == copy.shape else given.resize_(copy.shape)).detach().copy_(
                    copy
                )
        return to_cpu(result)

    return call


@pytest.fixture
def load_on_cpu(tmp_path, monkeypatch):
    with stand_ins.importer(tmp_path, monkeypatch) as load:
        yield load


@pytest.fixture
def load(load_on_cpu):
    def run(ending):
        functions = {k: f for k, f in vars(load_on_cpu(ending)).items() if callable(f)}
        return SimpleNamespace(**{name: through_cuda(f) for name, f in functions.items()})

    return run


def test_attentions_backward_marks_a_bad_level_with_nan(load):
    value, places = torch.ones(1, 4, 1, 2), torch.full((1, 1, 1, 1, 1, 2), 0.5)
    levels = torch.tensor([[3, 2]]), torch.tensor([0])
    backward = load("MultiScaleDeformableAttention").ms_deform_attn_backward
    _, *by_points = backward(value, *levels, places, places[..., 0], torch.ones(1, 1, 2), 64)
    assert all(gradient.isnan().all() for gradient in by_points)


def test_the_list_of_kept_boxes_may_be_on_the_host(load_on_cpu):
    boxes, keep = torch.tensor([[x, 0, 0, 2, 2, 2, 0] for x in (0, 0.1, 9)]), torch.zeros(3).long()
    module = load_on_cpu("iou3d_nms_cuda")
    assert module.nms_gpu(boxes.cuda(), keep, 0.5) == 2 and keep.tolist() == [0, 2, 0]
    with pytest.raises(ValueError, match="boxes_a and boxes_b must be on one device"):
        module.boxes_iou_bev_gpu(boxes.cuda(), boxes, torch.zeros(3, 3).cuda())


@pytest.mark.parametrize("xs", [[4, 0, 1, 3], [1, 2, 2, 6, -1]], ids=["regular", "irregular"])
def test_a_spconv_network(xs):
    opsc.compat.install()
    spconv = importlib.import_module("spconv.pytorch")
    network = spconv.SparseSequential(
        spconv.SubMConv1d(2, 3, 3),
        down=spconv.SparseConv1d(3, 3, 3, 2, 1, indice_key="down"),
        up=spconv.SparseInverseConv1d(3, 2, 3, "down"),
        wide=spconv.SparseConvTranspose1d(2, 2, 3, 2, dilation=2),
        pool=spconv.SparseMaxPool1d(2),
    )
    features, sites = torch.randn(len(xs), 2), torch.tensor([[0, x] for x in xs]).int()

    def results(device):
        leaf = features.to(device).requires_grad_()
        dense = network.to(device)(spconv.SparseConvTensor(leaf, sites.to(device), [6], 1)).dense()
        assert dense.device.type == device
        return [t.detach().cpu() for t in (dense, *torch.autograd.grad(dense.square().sum(), leaf))]

    torch.testing.assert_close(results("cuda"), results("cpu"))


def test_spconvs_voxel_generator():
    opsc.compat.install()
    generator = importlib.import_module("spconv.pytorch.utils").PointToVoxel
    generate = generator([1, 1, 1], [0, 0, 0, 3, 1, 1], 3, 2, 1, "cuda").generate_voxel_with_id
    points = torch.rand(9, 3) * 2
    torch.testing.assert_close(through_cuda(generate)(points), generate(points))
