import collections

import pytest
import stock_models

from opsc import _opsc


@pytest.fixture
def kernel_calls(monkeypatch):
    """Counts the calls of each compiled function."""
    calls = collections.Counter()

    def counted(name, function):
        return lambda *arguments: calls.update([name]) or function(*arguments)

    for name, function in vars(_opsc).items():
        if callable(function) and not name.startswith("_"):
            monkeypatch.setattr(_opsc, name, counted(name, function))
    return calls


@pytest.fixture
def trained(torch):
    """Gives a config's model after one training step, which must reach its first free layers."""

    def train(config, batch):
        model, optimizer = stock_models.build(config)
        gradients = []
        for parameter in [p for p in model.parameters() if p.requires_grad][:12]:
            parameter.register_hook(gradients.append)
        losses = model.train_step(batch, optimizer)
        assert all(loss.isfinite() for loss in losses.values()) and losses["loss"] > 0
        assert any(gradient.any() for gradient in gradients)
        assert all(parameter.isfinite().all() for parameter in model.parameters())
        return model.eval()

    return train
