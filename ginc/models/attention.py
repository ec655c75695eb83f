"""Causal attention over a sliding window."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 64


def attend(
    query: Tensor, key: Tensor, value: Tensor, positions: Tensor | None, window: int, dropout: float
) -> Tensor:
    """Each query sees its own position and the `window - 1` before it. All are (b, h, t, d).

    With `positions`, `query` holds only those positions.
    """
    length = key.shape[2]
    everywhere = torch.arange(length, device=key.device)
    if positions is not None:
        return _masked(query, key, value, positions[:, None] - everywhere, window, dropout)
    if length <= window and not _is_slow_when_fused(query, dropout):
        return functional.scaled_dot_product_attention(
            query, key, value, dropout_p=dropout, is_causal=True
        )
    # A block of queries at a time, each against only the keys that it can see.
    blocks, size = [], max(_BLOCK, min(window, length) // 6)
    for start in range(0, length, size):
        own, seen = slice(start, start + size), slice(max(0, start - window + 1), start + size)
        distance = everywhere[own, None] - everywhere[seen]
        blocks.append(
            _masked(query[:, :, own], key[:, :, seen], value[:, :, seen], distance, window, dropout)
        )
    return torch.cat(blocks, dim=2)


def _is_slow_when_fused(query: Tensor, dropout: float) -> bool:
    """The CPU's fused kernel has no dropout, and in bfloat16 plain products beat it."""
    return query.is_cpu and (dropout > 0 or query.dtype == torch.bfloat16)


def _masked(
    query: Tensor, key: Tensor, value: Tensor, distance: Tensor, window: int, dropout: float
) -> Tensor:
    visible = (distance >= 0) & (distance < window)
    if not _is_slow_when_fused(query, dropout):
        return functional.scaled_dot_product_attention(query, key, value, visible, dropout)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    scores = scores + torch.where(visible, 0.0, -torch.inf).to(scores.dtype)
    return functional.dropout(scores.softmax(dim=-1), dropout) @ value
