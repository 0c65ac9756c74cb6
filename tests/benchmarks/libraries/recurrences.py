"""The linear attentions, step by step. Axes are batch, step, head and feature; each returns its last state too."""

import torch


def _steps(*sequences):
    return zip(*(each.unbind(1) for each in sequences), strict=True)


def _scaled_rows(q):
    return (q * q.shape[-1] ** -0.5)[..., None, :]


def _stacked(rows):
    return torch.stack(rows, 1).squeeze(-2)


def gated(q, k, v, g, state):
    """The state's rows decay by exp(g), and it gains the outer product of key and value."""
    outputs = []
    for query, key, value, decay in _steps(_scaled_rows(q), k[..., None], v[..., None, :], g.exp()[..., None]):
        state = torch.addcmul(state * decay, key, value)
        outputs.append(query @ state)
    return _stacked(outputs), state


def gated_by_head(q, k, v, g, state):
    return gated(q, k, v, g[..., None], state)


def linear(q, k, v, state):
    return gated_by_head(q, k, v, q.new_zeros(q.shape[:3]), state)


def retention(q, k, v, state):
    heads = torch.arange(q.shape[2], device=q.device, dtype=q.dtype)
    return gated_by_head(q, k, v, torch.log1p(-torch.exp2(-5 - heads)).expand(q.shape[:3]), state)


def delta_rule(q, k, v, beta, state, g=None):
    """The value that the state holds for a key moves toward the new one, by the share beta."""
    outputs, decays = [], (torch.ones_like(beta) if g is None else g.exp())[..., None, None]
    writes = (k * beta[..., None])[..., None]
    for query, key, write, value, decay in _steps(_scaled_rows(q), k[..., None, :], writes, v[..., None, :], decays):
        if g is not None:
            state = state * decay
        state = torch.addcmul(state, write, value - key @ state)
        outputs.append(query @ state)
    return _stacked(outputs), state


def rwkv6(q, k, v, g, bonus, state):
    """A query reads the state before its own step, and its own key and value with a bonus."""
    outputs, rows = [], _scaled_rows(q)
    for query, key, value, decay in _steps(rows, k[..., None], v[..., None, :], g.exp()[..., None]):
        outputs.append(query @ state)
        state = torch.addcmul(state * decay, key, value)
    return _stacked(outputs) + (rows.squeeze(-2) * bonus * k).sum(-1, keepdim=True) * v, state


def hgrn(x, g, state):
    outputs = []
    for value, decay in _steps(x, g.exp()):
        state = torch.addcmul(value, state, decay)
        outputs.append(state)
    return torch.stack(outputs, 1), state
