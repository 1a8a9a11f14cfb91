"""What editors, type checkers and help() see."""

import inspect
import pydoc
import re
import typing

import pytest
from cases import ROOT
from numpy.typing import ArrayLike

import opsc

# A line that ends in a comment must give that error, and no other line may give any.
PROGRAM = """
from typing_extensions import assert_type
import jax, numpy as np, torch
import opsc, opsc.autograd, opsc.jax, opsc.torch

t, a = torch.ones(5), np.ones(5)
assert_type(opsc.torch.correlation(t, t, max_displacement=4), torch.Tensor)
assert_type(opsc.torch.nms_rotated(t, t, 0.5), tuple[torch.Tensor, torch.Tensor])
assert_type(opsc.torch.voxelization(t, t, t, -1), torch.Tensor)
assert_type(opsc.jax.roipoint_pool3d(a, a, a), tuple[jax.Array, jax.Array])
opsc.torch.PSAMask("collect", 3).forward(t).backward
opsc.autograd.flow_warp(a, a).ravel()
opsc.correlation_backward(grad_output=1.0, input1=a, input2=a)[1].ravel()
opsc.voxelization(a, 1.0, a, None, None)[2].ravel()
opsc.vjp(opsc.flow_warp, a, a)[1](1.0, wrt="flow")
opsc.ext.psamask_forward
opsc.nms_rotated(a, a, np.float32(0.5)), opsc.torch.nms3d(t, t, t), opsc.torch.Correlation((1, 3))
opsc.torch.nms_rotatd  # attr-defined
opsc.jax.nms_rotated  # attr-defined
opsc.autograd.box_iou_rotated_backward  # attr-defined
opsc.corelation  # attr-defined
opsc.rotated_iou_loss(a, a, mode="gioo")  # arg-type
opsc.rotated_iou_loss_backward(a, a, a, mode="gioo")  # arg-type
opsc.torch.rotated_iou_loss(t, t, mode="gioo")  # arg-type
opsc.jax.rotated_iou_loss(a, a, mode="gioo")  # arg-type
opsc.autograd.rotated_iou_loss(a, a, mode="gioo")  # arg-type
opsc.torch.flow_warp(a, t)  # arg-type
opsc.torch.psa_mask(t, 0, 3, out=t)  # call-arg
"""


@pytest.mark.native
def test_mypy_sees_every_function(python, tmp_path):
    for module in ("mypy", "torch", "jax", "autograd"):
        pytest.importorskip(module)
    (tmp_path / "program.py").write_text(PROGRAM)
    options = ["--strict", "--follow-imports=silent", "program.py"]
    script = f"import mypy.api; print(mypy.api.run({options})[0])"
    report = python("-c", script, MYPYPATH=str(ROOT))
    errors = set(re.findall(r"program.py:(\d+): error: .*\[([a-z-]+)\]", report))
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert errors == {(str(n), line.split("# ")[1]) for n, line in lines if "# " in line}, report


def test_help_is_readable():
    for name in set(opsc.__all__) - {"ext"}:
        assert len(str(inspect.signature(getattr(opsc, name)))) < 400, name
    assert typing.get_type_hints(opsc.correlation_backward)["grad_output"] == ArrayLike
    text = pydoc.render_doc(opsc.correlation_backward)
    assert "grad_output" in text and "The step between displacements" in text
    assert "out :" not in text.replace("grad_output :", "")


def test_the_source_of_modules_can_be_read():
    torch = pytest.importorskip("opsc.torch")
    classes = [value for name in torch.__all__ if inspect.isclass(value := getattr(torch, name))]
    assert classes and all(
        f"class {value.__name__}" in inspect.getsource(value) for value in classes
    )
