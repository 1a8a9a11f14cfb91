import numpy as np


def _rows(input, target, weight):
    """Which entry is each row's class, and the row's weight."""
    own = target[:, None] == np.arange(input.shape[1])
    return own, np.where(own, 1 if weight is None else weight, 1).prod(1, keepdims=True)


def _cost(log_right, log_wrong, gamma):
    """Of an answer with these probabilities, and its slope by the logit of the right one."""
    focus = np.exp(log_wrong) ** gamma
    return -focus * log_right, focus * (gamma * np.exp(log_right) * log_right - np.exp(log_wrong))


def _sigmoid(input, target, weight=None, gamma=2.0, alpha=0.25):
    own, scale = _rows(input, target, weight)
    sign, scale = np.where(own, 1, -1), scale * np.where(own, alpha, 1 - alpha)
    loss, slope = _cost(-np.logaddexp(0, -sign * input), -np.logaddexp(0, sign * input), gamma)
    return scale * loss, scale * sign * slope


def _softmax(input, target, weight=None, gamma=2.0, alpha=0.25):
    own, scale = _rows(input, target, weight)
    others = np.where(own, -1e300, input)
    pooled = np.logaddexp.reduce(others, 1, keepdims=True)
    lead = np.where(own, input, 0).sum(1, keepdims=True) - pooled
    loss, slope = _cost(-np.logaddexp(0, -lead), -np.logaddexp(0, lead), gamma)
    counts, slopes = target[:, None] >= 0, slope * np.where(own, 1, -np.exp(others - pooled))
    return np.where(counts, alpha * scale * loss, 0)[:, 0], np.where(
        counts, alpha * scale * slopes, 0
    )


def _with_reduction(terms):
    def divisor(input, reduction):
        return max(len(input), 1) if reduction == "mean" else 1

    def forward(input, *arrays, reduction="mean", **options):
        losses, _ = terms(input, *arrays, **options)
        return losses if reduction == "none" else np.array(losses.sum() / divisor(input, reduction))

    def backward(grad, input, *arrays, reduction="mean", **options):
        _, slopes = terms(input, *arrays, **options)
        return [slopes * (grad[:, None] if grad.ndim == 1 else grad) / divisor(input, reduction)]

    return forward, backward


sigmoid_focal_loss, sigmoid_focal_loss_backward = _with_reduction(_sigmoid)
softmax_focal_loss, softmax_focal_loss_backward = _with_reduction(_softmax)
