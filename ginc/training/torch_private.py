"""The private parts of torch that ginc needs, since nothing public does their work.

A release of torch may change them without notice, and tests/test_libraries.py then says which.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

CPU_COMPILER_OPTIONS = {"fallback_random": True, "cpp.use_decompose_tanh": True}
"""Inductor's own dropout masks and tanh are slow on a CPU. This tanh loses relative precision near
0, which GELU's `1 + tanh` has none of anyway."""


def onednn_has_bfloat16() -> bool:
    """Whether oneDNN, which runs LSTMs on a CPU, can use bfloat16 here, if only by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def run_eagerly_if_compiling_fails(enabled: bool) -> None:
    """Choose, for the whole process, whether a failure of `torch.compile` is passed over."""
    torch._dynamo.config.suppress_errors = enabled


def scale_all(tensors: Sequence[Tensor], factor: float) -> None:
    """Multiply every tensor in place. On a GPU this is one kernel, where a loop launches many."""
    torch._foreach_mul_(list(tensors), factor)


def add_all(tensors: Sequence[Tensor], updates: Sequence[Tensor], factor: float) -> None:
    """Add `factor` times its update to every tensor in place, likewise in one kernel."""
    torch._foreach_add_(list(tensors), list(updates), alpha=factor)
