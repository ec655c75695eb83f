"""How a model's arithmetic runs on a device: its precision and its compilation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ginc.config.schema import Config
from ginc.errors import GincError

# In parameters times tokens. Compiling pays in a run above the first; on a GPU, a step below the
# second waits on kernel launches, which CUDA graphs remove.
_COMPILE_ABOVE = 5e11
_LAUNCH_BOUND_BELOW = 2e11
# The compiler's own dropout masks and tanh are slow on a CPU. This tanh loses relative precision
# near 0, which GELU's `1 + tanh` has none of anyway.
_CPU_OPTIONS = {"fallback_random": True, "cpp.use_decompose_tanh": True}


def accelerator(config: Config) -> str:
    wanted, found = config.launch.accelerator, torch.cuda.is_available()
    if wanted == "cuda" and not found:
        raise GincError("launch.accelerator is cuda, and torch finds no GPU")
    return "cuda" if found and wanted != "cpu" else "cpu"


def training_dtype(config: Config, device: torch.device) -> torch.dtype:
    if config.train.precision != "auto":
        return getattr(torch, config.train.precision)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def build_loss(
    model: nn.Module, config: Config, device: torch.device
) -> Callable[[Tensor, Tensor], Tensor]:
    """The mean cross-entropy, from inputs (b, t) and targets: ids (b, t) or laws (b, t, token)."""
    train, dtype = config.train, training_dtype(config, device)

    def loss(inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = model(inputs)
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(0, 1))

    n_parameters = sum(parameter.numel() for parameter in model.parameters())
    step_work = n_parameters * train.batch_size * train.context_length
    blocks = getattr(model, "blocks", ())  # the compiler does not trace an LSTM
    wanted = step_work * train.steps > _COMPILE_ABOVE if train.compile is None else train.compile
    if not (wanted and blocks):
        return loss
    # Left to choose, a machine that cannot compile runs eagerly; told to compile, it says why not.
    torch._dynamo.config.suppress_errors = train.compile is None
    is_alone = config.launch.devices * config.launch.nodes == 1
    if device.type == "cuda" and is_alone and step_work < _LAUNCH_BOUND_BELOW:
        return torch.compile(loss, mode="reduce-overhead", dynamic=False)
    # Blocks share one compiled graph, so depth costs no compile time. The embedding stays eager:
    # its compiled gradient uses atomic additions, whose order changes from run to run.
    for block in blocks:
        block.compile(dynamic=False, options=_CPU_OPTIONS if device.type == "cpu" else None)
    return loss
