"""Split a small model's batch between CPU threads.

Its operations are too short to split one by one: an LSTM on two threads is then no faster than on
one. Torch releases the GIL inside them, so whole shards of the batch run side by side.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from ginc.config.schema import Config
from ginc.training.engine import count_parameters, is_random

_MOST_SHARDS = 4  # beyond this they queue for the GIL
_MOST_PARAMETERS = 2_000_000


def count_shards(model: nn.Module, config: Config) -> int:
    is_small = count_parameters(model) <= _MOST_PARAMETERS
    is_alone = config.launch.n_ranks == 1
    has_state = is_random(model, config) or config.train.carry_state  # threads would race for it
    if not (is_small and is_alone) or has_state:
        return 1
    counts = range(1, min(_MOST_SHARDS, torch.get_num_threads()) + 1)
    return max(count for count in counts if config.train.batch_size % count == 0)


class Shards:
    def __init__(self, model: nn.Module, loss: Callable[..., Tensor], count: int) -> None:
        self._parameters, self._loss, self._count = list(model.parameters()), loss, count
        threads = torch.get_num_threads() // count
        self._pool = ThreadPoolExecutor(
            count, initializer=torch.set_num_threads, initargs=(threads,)
        )

    def step(self, batch: list[Tensor], update: Callable[[], None]) -> Tensor:
        """Set the gradients of the batch's mean loss, call `update`, and return that loss."""
        shards = (part.chunk(self._count) for part in batch)
        losses, gradients = zip(*self._pool.map(self._differentiate, *shards), strict=True)

        def finish() -> None:
            for others in gradients[1:]:  # in a fixed order, so that runs repeat exactly
                for total, gradient in zip(gradients[0], others, strict=True):
                    total.add_(gradient)
            for parameter, gradient in zip(self._parameters, gradients[0], strict=True):
                parameter.grad = gradient
            update()

        # In the pool too: from here it would wake torch's own threads, which then spin.
        self._pool.submit(finish).result()
        return torch.stack(losses).sum()

    def _differentiate(self, *shard: Tensor) -> tuple[Tensor, list[Tensor]]:
        loss = self._loss(*shard) / self._count
        # Copies, since autograd may give an LSTM's two biases one tensor, or a transposed one.
        gradients = torch.autograd.grad(loss, self._parameters)
        return loss.detach(), [
            each.clone(memory_format=torch.contiguous_format) for each in gradients
        ]
