"""How a model's arithmetic runs on a device: its precision and its compilation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ginc.config.schema import Config
from ginc.errors import GincError
from ginc.training import torch_private

# In parameters times tokens. Compiling pays in a run above the first; on a GPU, a step below the
# second waits on kernel launches, which CUDA graphs remove.
_COMPILE_ABOVE = 1.2e12
_LAUNCH_BOUND_BELOW = 2e11


def accelerator(config: Config) -> str:
    wanted, found = config.launch.accelerator, torch.cuda.is_available()
    if wanted == "cuda" and not found:
        raise GincError("launch.accelerator is cuda, and torch finds no GPU")
    return "cuda" if found and wanted != "cpu" else "cpu"


def training_dtype(config: Config, device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        works, native = True, torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        works = torch_private.onednn_has_bfloat16()
        native = works and torch.cpu.get_capabilities().get("avx512_bf16", False)
    if config.train.precision == "auto":
        return torch.bfloat16 if native else torch.float32
    if config.train.precision == "bfloat16" and config.model.kind == "lstm" and not works:
        raise GincError("this CPU cannot run an LSTM in bfloat16; set train.precision=float32")
    return getattr(torch, config.train.precision)


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def is_random(model: nn.Module, config: Config) -> bool:
    """Whether each step must be seeded, and its batch kept whole."""
    return getattr(model, "is_random", config.model.dropout > 0)


def _step_work(model: nn.Module, config: Config) -> int:
    return count_parameters(model) * config.train.batch_size * config.train.context_length


def compiles(model: nn.Module, config: Config) -> bool:
    pays = _step_work(model, config) * config.train.steps > _COMPILE_ABOVE
    wanted = pays if config.train.compile is None else config.train.compile
    # The compiler does not trace an LSTM, and a denoiser's shapes change from step to step.
    return wanted and hasattr(model, "blocks") and config.model.objective == "causal"


def build_loss(model: nn.Module, config: Config, device: torch.device) -> Callable[..., Tensor]:
    """The mean cross-entropy of a batch, as `Batches` gives it."""
    train, dtype = config.train, training_dtype(config, device)

    def loss(inputs: Tensor, targets: Tensor, *hidden: Tensor, **state: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = model(inputs, *(each[0] for each in hidden), **state)
        if targets.ndim == 3 and targets.shape != logits.shape:  # special tokens never come
            targets = functional.pad(targets, (0, logits.shape[2] - targets.shape[2]))
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(0, 1))

    if not compiles(model, config):
        return loss
    # Left to choose, a machine that cannot compile runs eagerly; told to compile, it says why not.
    torch_private.run_eagerly_if_compiling_fails(train.compile is None)
    is_alone = config.launch.n_ranks == 1
    if device.type == "cuda" and is_alone and _step_work(model, config) < _LAUNCH_BOUND_BELOW:
        # CUDA graphs are global, and those of an earlier run hold weights that have left the GPU.
        torch.compiler.reset()
        return torch.compile(loss, mode="reduce-overhead", dynamic=False)
    # Blocks share one compiled graph, so depth costs no compile time. The embedding stays eager:
    # its compiled gradient uses atomic additions, whose order changes from run to run.
    options = torch_private.CPU_COMPILER_OPTIONS if device.type == "cpu" else None
    for block in model.get_submodule("blocks").children():
        block.compile(dynamic=False, options=options)
    return loss
