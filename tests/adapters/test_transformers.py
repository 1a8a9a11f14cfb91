"""Hugging Face's models, on opsc's attention and on their own."""

import importlib
import inspect
import io
import re
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import opsc.compat  # noqa: E402
from opsc import _opsc  # noqa: E402

WIDTHS = [8, 16, 24, 32]
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 7}
NARROW = {"d_model": 32, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, **LAYERS}
REAL_TIME = {"encoder_in_channels": WIDTHS[1:], "encoder_hidden_dim": 32, **NARROW}
REAL_TIME |= {"decoder_in_channels": [32] * 3, "num_labels": 3}
TEXT = {"model_type": "bert", "hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8}
# Each model's class, its settings, and its backbone's first stage.
MODELS = {
    "Deformable DETR": ("DeformableDetrForObjectDetection", NARROW, 2),
    "Mask2Former": (
        "Mask2FormerForUniversalSegmentation",
        {"hidden_dim": 32, "feature_size": 32, "mask_feature_size": 32, **LAYERS},
        1,
    ),
    "Grounding DINO": ("GroundingDinoForObjectDetection", {"text_config": TEXT, **NARROW}, 2),
    "RT-DETR v2": ("RTDetrV2ForObjectDetection", REAL_TIME, 2),
    "D-FINE": ("DFineForObjectDetection", {"decoder_n_points": [3, 6, 3], **REAL_TIME}, 2),
}


@pytest.fixture(autouse=True)
def installed():
    opsc.compat.install()
    torch.manual_seed(0)


@pytest.fixture
def calls(monkeypatch):
    """Gains an item whenever opsc's kernel runs."""
    made, kernel = [], _opsc.deformable_attention_forward
    monkeypatch.setattr(_opsc, kernel.__name__, lambda *args: made.append(kernel(*args)))
    return made


def build(name, **changes):
    torch.manual_seed(0)
    title, settings, first = MODELS[name]
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=WIDTHS, depths=[1] * 4, out_indices=[*range(first, 5)]
    )
    kind = getattr(transformers, title)
    model = kind(kind.config_class(backbone_config=backbone, **settings | changes))
    for parameter in model.parameters():  # as it starts, each point lies where the slope jumps
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.double().eval()


def attentions(module):
    """The owner and the name of each function that computes deformable attention."""
    for name, found in vars(module).items():
        if re.fullmatch(r"(?i)multi_?scale_?deformable_?attention(_v\d)?", name):
            yield (found, "forward") if isinstance(found, type) else (module, name)


def restore(model, monkeypatch):
    for owner, name in attentions(inspect.getmodule(model)):
        monkeypatch.setattr(owner, name, getattr(owner, name).__wrapped__)


def logits_and_gradients(model, image):
    text = {"input_ids": torch.tensor([[101, 9, 8, 1012, 102]] * 2).to(image.device)}
    outputs = model(image, **(text if hasattr(model.config, "text_config") else {}))
    wanted = ["logits", "pred_boxes", "class_queries_logits", "masks_queries_logits"]
    results = [outputs[name].nan_to_num(neginf=0) for name in wanted if name in outputs]
    loss = sum(result.square().mean() for result in results)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return [*results, *torch.autograd.grad(loss, weights, materialize_grads=True)]


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_are_the_models_own(name, device, calls, monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    model, image = build(name).to(device), torch.randn(2, 3, 64, 96).double().to(device)
    found, count = logits_and_gradients(model, image), len(calls)
    restore(model, monkeypatch)
    expected = logits_and_gradients(build(name).to(device), image)  # D-FINE keeps its function
    assert len(calls) == count > 0
    for ours, theirs in zip(found, expected):
        torch.testing.assert_close(ours.cpu(), theirs.cpu(), atol=1e-9, rtol=1e-6)


def test_every_family_that_has_sampling_locations_is_served(caplog):
    folder = Path(transformers.__file__).with_name("models")
    files = [f for f in folder.glob("*/modeling_*.py") if b"sampling_locations" in f.read_bytes()]
    assert len(files) > 10
    for file in files:
        module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
        functions = [getattr(*found) for found in attentions(module)]
        assert functions and all(hasattr(f, "__wrapped__") for f in functions), file.name
    assert "opsc" not in caplog.text


def test_discrete_sampling_keeps_its_own_code(calls):
    outputs = build("RT-DETR v2", decoder_method="discrete")(torch.ones(1, 3, 64, 64).double())
    assert outputs.logits.isfinite().all() and not calls


@pytest.mark.parametrize(
    ("old", "new", "is_served"),
    [("batch_size, _,", "batch_size,  _,", True), ("corners=False", "corners=True", False)],
)
def test_a_changed_function_keeps_its_own_code(old, new, is_served, tmp_path, monkeypatch, caplog):
    theirs = inspect.getsource(the_class())
    assert old in theirs
    name = f"copy_{is_served}"
    source = "from torch import Tensor, nn\n" + theirs[theirs.index("class") :].replace(old, new)
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(transformers.models, "__path__", [str(tmp_path)])
    copy = importlib.import_module(f"transformers.models.{name}")
    assert hasattr(copy.MultiScaleDeformableAttention.forward, "__wrapped__") == is_served
    assert ("keeps its own code" in caplog.text) != is_served


def the_class():
    from transformers.models.deformable_detr import modeling_deformable_detr

    return modeling_deformable_detr.MultiScaleDeformableAttention


class Attention(torch.nn.Module):
    """Calls both kinds of function as their models do."""

    def __init__(self):
        from transformers.models.d_fine import modeling_d_fine

        super().__init__()
        self.even, self.family = the_class()(), modeling_d_fine

    def forward(self, value, locations, weights):
        shapes = [(3, 4), (2, 2)]
        even = self.even(value, None, shapes, None, locations, weights, 64)
        points = locations.flatten(3, 4), weights.flatten(3)
        return even + self.family.multi_scale_deformable_attention_v2(
            value, shapes, *points, [1, 5]
        )


@pytest.fixture
def inputs():
    return torch.randn(2, 16, 2, 4), torch.rand(2, 5, 2, 2, 3, 2), torch.rand(2, 5, 2, 2, 3)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_graph_keeps_standard_operators(inputs, strict):
    graph = torch.export.export(Attention(), inputs, strict=strict)
    assert "opsc" not in str(graph.graph)
    torch.testing.assert_close(graph.module()(*inputs), Attention()(*inputs))


def test_a_traced_graph_keeps_standard_operators(inputs, torchscript):
    graph = torch.jit.trace(Attention(), inputs)
    assert "opsc::" not in str(graph.inlined_graph)
    torch.testing.assert_close(graph(*inputs), Attention()(*inputs))


def test_onnx(inputs):
    runtime, file = pytest.importorskip("onnxruntime"), io.BytesIO()
    torch.onnx.export(Attention().eval(), inputs, verbose=False).save(file)
    feeds = dict(zip(["value", "locations", "weights"], [t.numpy() for t in inputs]))
    (found,) = runtime.InferenceSession(file.getvalue()).run(None, feeds)
    torch.testing.assert_close(torch.tensor(found), Attention()(*inputs))


def test_a_compiled_graph_is_whole_and_runs_the_kernel(inputs, calls):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    found = torch.compile(Attention(), fullgraph=True, backend="aot_eager")(*inputs)
    assert len(calls) == 2
    results = [(y, torch.autograd.grad(y, inputs, y)) for y in (found, Attention()(*inputs))]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtypes", ["fff", "bbb", "bff", "bfb", "fbf"])
def test_the_result_has_the_dtype_of_their_own(inputs, dtypes, autocast, monkeypatch):
    given = [t.bfloat16() if letter == "b" else t for t, letter in zip(inputs, dtypes)]
    if dtypes[0] != dtypes[1] and not autocast:
        given[1] = given[1].to(given[0].dtype)  # as their own code demands
    model = Attention()
    with torch.autocast("cpu", enabled=autocast):
        found = model(*given)
        restore(model.even, monkeypatch), restore(model.family, monkeypatch)
        torch.testing.assert_close(found, model(*given), atol=0.1, rtol=0.02)
