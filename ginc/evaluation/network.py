"""A torch model as a predictor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import nn

from ginc import checks
from ginc.bayes.ragged import as_batch
from ginc.data.world import World
from ginc.evaluation.predictor import Batch, Predictor

# On a CPU, activations should stay in the cache; a GPU wants more work in each launch.
_TOKENS_AT_ONCE = {"cpu": 4096}
_TOKENS_AT_ONCE_ELSEWHERE = 131_072
_BRANCH_TOKENS = 200  # beside one stem; attention grows with their square


@contextmanager
def cudnn_in_float32() -> Iterator[None]:
    """Keep cuDNN's convolutions and recurrences from rounding to TF32, as they do by default.

    torch has one old flag, `allow_tf32`, and a newer one for each kind of operation. Reading the
    old flag raises unless all three agree, and `torch.backends.cudnn.flags` reads it.
    """
    cudnn: Any = torch.backends.cudnn
    precisions = (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
    try:
        allowed_tf32 = cudnn.allow_tf32
    except RuntimeError:  # the caller has set the newer flags alone, so we do the same
        allowed_tf32 = False
    try:
        if allowed_tf32:
            cudnn.allow_tf32 = False
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        yield
    finally:
        if allowed_tf32:
            cudnn.allow_tf32 = True
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = precisions


def run_module(
    module: nn.Module, batches: Sequence[tuple[np.ndarray, ...]], method: str = "__call__"
) -> list[Any]:
    """`module(*batch)` for each batch: on its device, in evaluation mode and float32.

    On a CPU each thread takes whole batches: small operations split between threads poorly.
    """
    device = next(module.parameters(), torch.empty(0)).device
    modes, n_threads = [(part, part.training) for part in module.modules()], torch.get_num_threads()

    @torch.no_grad()
    def call(batch: tuple[np.ndarray, ...]) -> Any:
        return getattr(module, method)(*(torch.tensor(array, device=device) for array in batch))

    try:
        module.eval()
        if device.type == "cpu" and len(batches) >= n_threads > 1:
            with ThreadPoolExecutor(
                n_threads, initializer=torch.set_num_threads, initargs=(1,)
            ) as pool:
                return list(pool.map(call, batches))
        with cudnn_in_float32() if device.type == "cuda" else nullcontext():
            return list(map(call, batches))
    finally:
        torch.set_num_threads(n_threads)
        for part, training in modes:
            part.training = training


def layer_outputs(module: nn.Module, tokens: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    """(sequence, position wanted, channel) from each layer that gives one vector for each token.

    The layers are the members of the module's first `ModuleList`, or else its children.
    """
    stacks: list[nn.Module] = [part for part in module.modules() if isinstance(part, nn.ModuleList)]
    found: list[list[np.ndarray]] = []  # by batch, then in the order of the calls

    def keep(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        if isinstance(hidden, torch.Tensor) and hidden.shape[:-1] == batch.shape:
            found[-1].append(hidden[:, positions].float().cpu().numpy())

    with ExitStack() as hooks:
        for layer in (stacks or [module])[0].children():
            hooks.enter_context(layer.register_forward_hook(keep))
        for batch in np.array_split(tokens, min(len(tokens), -(-tokens.size // 8192))):
            found.append([])
            run_module(module, [(batch,)])
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def _log_softmax(logits: list[torch.Tensor]) -> np.ndarray:
    return torch.cat(logits).cpu().double().log_softmax(dim=-1).numpy()


class Network(Predictor):
    """Wraps `module(tokens, positions) -> logits`. Calling it gives log-probabilities."""

    world: World
    pretraining: World
    rebuild: Callable[[], "Network"] | None = None
    """Makes it again as it was before training."""
    earlier: Mapping[int, Callable[[], "Network"]] = MappingProxyType({})
    """By step: opens it as it was then."""

    def __init__(
        self, module: nn.Module, name: str, world: World, pretraining: World, trained_length: int
    ) -> None:
        self.module, self.name, self.world, self.pretraining = module, name, world, pretraining
        self.trained_length, self.max_length = trained_length, getattr(module, "max_length", None)

    def sequences_at_once(self, length: int) -> int:
        device = next(self.module.parameters()).device
        return max(16, _TOKENS_AT_ONCE.get(device.type, _TOKENS_AT_ONCE_ELSEWHERE) // length)

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        n_sequences, length = batch.tokens.shape
        batches = np.array_split(batch.tokens, -(-n_sequences // self.sequences_at_once(length)))
        return _log_softmax(run_module(self.module, [(each, positions) for each in batches]))

    def predict_branches(
        self, stems: Batch, branches: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        stem, (n_sequences, n_branches, length) = stems.tokens.shape[1], branches.shape
        if not (self.causal and hasattr(self.module, "branch")) or stem < length or n_branches == 1:
            return super().predict_branches(stems, branches, positions)
        answers, n_groups = [], min(n_branches, -(-n_branches * length // _BRANCH_TOKENS))
        for group in np.array_split(branches, n_groups, axis=1):
            n_batches = -(-n_sequences // self.sequences_at_once(stem + group[0].size))
            parts = (np.array_split(each, n_batches) for each in (stems.tokens, group))
            logits = run_module(self.module, list(zip(*parts, strict=True)), "branch")
            answers.append(_log_softmax([each[:, :, positions] for each in logits]))
        return np.concatenate(answers, axis=1)

    def activations(self, batch: Batch, positions: np.ndarray) -> list[np.ndarray]:
        return layer_outputs(self.module, batch.tokens, positions)

    def untrained(self) -> "Network | None":
        return self.rebuild() if self.rebuild else None

    def history(self) -> Iterator[tuple[int, "Network"]]:
        return ((step, reopen()) for step, reopen in self.earlier.items())

    def __call__(self, tokens: Any) -> Any:
        """Tokens (sequence, position) to log-probabilities (sequence, position, token).

        A tensor gives a tensor, and anything else a NumPy array. As for `ginc.infer`, one flat
        sequence counts as a batch of one.
        """
        sequences = as_batch(tokens)
        ids = checks.token_array(sequences, self.world.vocab_size).astype(np.int64)
        if ids.size == 0:
            result = np.empty((*ids.shape, self.world.vocab_size))
        else:
            result = self.predict(Batch(ids), np.arange(ids.shape[1]))
        return torch.from_numpy(result) if isinstance(tokens, torch.Tensor) else result


class DenoisingNetwork(Network):
    """Asks for the next token as a hidden last one, in a pass that holds nothing later."""

    causal = False

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        ask = super().predict
        return np.concatenate(
            [ask(_with_blank(batch, at), np.array([at + 1])) for at in positions], axis=1
        )

    def activations(self, batch: Batch, positions: np.ndarray) -> list[np.ndarray]:
        (position,) = positions
        return super().activations(_with_blank(batch, position), positions + 1)


def _with_blank(batch: Batch, position: int) -> Batch:
    return Batch(np.pad(batch.up_to(position).tokens, ((0, 0), (0, 1))))
