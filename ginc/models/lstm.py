"""An LSTM language model."""

import torch
from torch import Tensor, nn

from ginc.config.schema import ModelConfig


class LSTM(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        assert config.width and config.n_layers
        self.embedding = nn.Embedding(vocab_size, config.width)
        self.layers = nn.LSTM(
            config.width,
            config.width,
            config.n_layers,
            batch_first=True,
            dropout=config.dropout if config.n_layers > 1 else 0.0,  # it acts between layers
        )
        self.dropout = nn.Dropout(config.dropout)
        self.head = nn.Linear(config.width, vocab_size)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        inputs = self.dropout(self.embedding(tokens))
        # Autocast may give cuDNN's LSTM float16, whose gradients underflow. It uses TF32 anyway.
        with torch.autocast("cuda", enabled=False):
            hidden, _ = self.layers(inputs)
        return self.head(self.dropout(hidden if positions is None else hidden[:, positions]))
