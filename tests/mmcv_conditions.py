"""Runs mmcv's names under the conditions that users' code sets, and saves what comes of it.

usage: python mmcv_conditions.py FILE CONDITION [--install] NAME...
"""

import copy
import io
import sys
import warnings

import torch
from mmcv_calls import CALLS, Inputs

LEGACY = {"dynamo": False} if torch.__version__ >= "2.5" else {}


class OfTensors(torch.nn.Module):
    """A call as a module of its tensors, which gives a tuple of tensors."""

    def __init__(self, function, arguments):
        super().__init__()
        self.function, self.arguments = function, lambda: arguments
        self.tensors = lambda: tuple(a for a in arguments if torch.is_tensor(a))

    def forward(self, *tensors):
        given = iter(tensors)
        results = self.function(
            *[next(given) if torch.is_tensor(a) else a for a in self.arguments()]
        )
        results = results if isinstance(results, tuple | list) else [results]
        return tuple(result for result in results if torch.is_tensor(result))


def leaves(tensors):
    return [tensor for tensor in tensors if tensor.requires_grad]


def detached(tensors):
    return tuple(tensor.detach() for tensor in tensors)


def others(tensors):
    """A graph that stored a constant gives another result on these."""
    return tuple(
        t.detach() * (0.75 + t.detach().abs() / 64) if t.is_floating_point() else t for t in tensors
    )


def with_gradients(results, tensors, **options):
    if not (leaves(results[:1]) and leaves(tensors)):
        return results
    loss = results[0].float().square().sum()
    return *results, *torch.autograd.grad(loss, leaves(tensors), materialize_grads=True, **options)


def all_gradients(call, tensors):
    tensors = [t.detach().requires_grad_(t.is_floating_point()) for t in tensors]
    return with_gradients(call(*tensors), tensors)


def autocast(narrow):
    def run(call, tensors):
        """Features come out of a layer, and boxes do not."""
        tensors = [t.to(narrow) if t.requires_grad else t for t in tensors]
        with torch.autocast("cpu", narrow):
            results = call(*tensors)
        return with_gradients(results, tensors)

    return run


def in_place(call, tensors):
    first, *rest = tensors
    changed = first.clone()
    results = call(changed, *rest)
    changed += 1
    return with_gradients(results, [first])


def second_derivative(call, tensors):
    results = with_gradients(call(*tensors), tensors, create_graph=True)
    slopes = torch.cat([slope.flatten() for slope in results[-len(leaves(tensors)) :]])
    return torch.autograd.grad(slopes.square().sum(), leaves(tensors))


def forward_mode(call, tensors):
    first, *rest = detached(tensors)
    return torch.func.jvp(lambda x: call(x, *rest)[0], (first,), others([first]))


def stored_trace(call, tensors):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(call, detached(tensors), check_trace=False), file)
    return on_others(torch.jit.load(io.BytesIO(file.getvalue())), call, tensors)


def on_others(graph, call, tensors):
    results = graph(*others(tensors))
    results = (results,) if torch.is_tensor(results) else tuple(results)
    torch.testing.assert_close(results, call(*others(tensors)))
    return results


def pre_dispatch(call, tensors):
    from torch.fx.experimental.proxy_tensor import make_fx

    return on_others(make_fx(call, pre_dispatch=True)(*detached(tensors)), call, tensors)


def compiled(call, tensors):
    torch.compiler.reset()
    return with_gradients(
        torch.compile(call, fullgraph=True, backend="aot_eager")(*tensors), tensors
    )


def exported(call, tensors):
    return on_others(torch.export.export(call, detached(tensors)).module(), call, tensors)


def in_onnxruntime(model, call, tensors):
    import onnxruntime

    session = onnxruntime.InferenceSession(model)

    def graph(*given):
        feed = {node.name: given[int(node.name[1:])].numpy() for node in session.get_inputs()}
        return map(torch.from_numpy, session.run(None, feed))

    return on_others(graph, call, tensors)


def input_names(tensors):
    return [f"x{position}" for position in range(len(tensors))]


def onnx_default(call, tensors):
    program = torch.onnx.export(
        call, detached(tensors), input_names=input_names(tensors), verbose=False
    )
    return in_onnxruntime(program.model_proto.SerializeToString(), call, tensors)


def onnx_older(call, tensors):
    """Gives the names of mmcv's own nodes, which only mmdeploy's runtime could run."""
    import onnx

    file, names = io.BytesIO(), input_names(tensors)
    torch.onnx.export(call, detached(tensors), file, input_names=names, opset_version=16, **LEGACY)
    nodes = onnx.load_from_string(file.getvalue()).graph.node
    own = [node.op_type for node in nodes if node.domain]
    return own or in_onnxruntime(file.getvalue(), call, tensors)


CONDITIONS = {
    "eager": lambda call, tensors: with_gradients(call(*tensors), tensors),
    "all_gradients": all_gradients,
    "float16": autocast(torch.float16),
    "bfloat16": autocast(torch.bfloat16),
    "copied": lambda call, tensors: copy.deepcopy(call)(*tensors),
} | {
    run.__name__: run
    for run in (
        in_place,
        second_derivative,
        forward_mode,
        stored_trace,
        pre_dispatch,
        compiled,
        exported,
        onnx_default,
        onnx_older,
    )
}


def outcome(ops, name, condition):
    call = OfTensors(*CALLS[name][0](getattr(ops, name), Inputs(ops, torch.float32))).eval()
    results = CONDITIONS[condition](call, call.tensors())
    return [result.detach() if torch.is_tensor(result) else result for result in results]


def main(file, condition, *names):
    warnings.simplefilter("ignore")
    if names[0] == "--install":
        import opsc.mmcv

        opsc.mmcv.install()
        names = names[1:]
    import mmcv.ops

    outcomes = {}
    for name in names:
        try:
            outcomes[name] = outcome(mmcv.ops, name, condition)
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"[:300]
    torch.save(outcomes, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
