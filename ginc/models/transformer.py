"""A decoder-only Transformer, in a modern small style or as plain GPT-2."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from ginc.config.schema import ModelConfig
from ginc.errors import GincError
from ginc.models.attention import attend

_ROTARY_BASE = 10_000


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int, context_length: int) -> None:
        super().__init__()
        assert config.width and config.n_layers and config.n_heads
        width, is_gpt2 = config.width, config.is_gpt2
        self.max_length = context_length if is_gpt2 else None
        self.head_width = width // config.n_heads
        self.embedding = nn.Embedding(vocab_size, width)
        self.position_embedding = nn.Embedding(context_length, width) if is_gpt2 else None
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config, context_length) for _ in range(config.n_layers))
        self.norm = _norm(config)
        self.head = nn.Linear(width, vocab_size, bias=False)
        if is_gpt2:
            self.head.weight = self.embedding.weight
        for name, parameter in self.named_parameters():
            is_output = name.endswith(("attention_out.weight", "down.weight", "head.weight"))
            if name.endswith("bias") or (is_output and not is_gpt2):
                nn.init.zeros_(parameter)
            elif not is_gpt2 and name.endswith(("embedding.weight", "mixing")):
                nn.init.normal_(parameter, std=0.3)
            elif is_gpt2 and parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02 / (2 * config.n_layers) ** (is_output / 2))

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        length = tokens.shape[1]
        hidden, rotation = self.embedding(tokens), None
        if self.position_embedding is None:
            rotation = _rotation(length, self.head_width, tokens.device)
        elif length <= self.position_embedding.num_embeddings:
            hidden = hidden + self.position_embedding.weight[:length]
        else:
            raise GincError(f"this GPT-2 reads at most {self.max_length} tokens, not {length}")
        hidden = self.dropout(hidden)
        for depth, block in enumerate(self.blocks, start=1):
            # Nothing reads the last layer at other positions, so it skips them.
            hidden = block(hidden, rotation, positions if depth == len(self.blocks) else None)
        return self.head(self.norm(hidden))


class Block(nn.Module):
    def __init__(self, config: ModelConfig, context_length: int) -> None:
        super().__init__()
        assert config.width
        width, is_gpt2 = config.width, config.is_gpt2
        self.is_gpt2, self.n_heads = is_gpt2, config.n_heads
        self.window = context_length if is_gpt2 else config.attention_window or context_length
        self.attention_norm, self.mlp_norm = _norm(config), _norm(config)
        self.attention_in = nn.Linear(width, 3 * width, bias=is_gpt2)
        self.attention_out = nn.Linear(width, width, bias=is_gpt2)
        self.up = nn.Linear(width, (4 if is_gpt2 else 6) * width, bias=is_gpt2)
        self.down = nn.Linear((4 if is_gpt2 else 3) * width, width, bias=is_gpt2)
        self.mixing = (
            nn.Parameter(torch.empty(2 * width)) if config.mixing and not is_gpt2 else None
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, hidden: Tensor, rotation: Tensor | None, positions: Tensor | None) -> Tensor:
        """(b, t, width) to the same, or to (b, len(positions), width)."""
        needed = positions
        if positions is not None and self.mixing is not None:
            back = torch.arange(3, device=positions.device)
            needed = (positions[:, None] - back).clamp(min=0).unique()
        update = self._attention(self.attention_norm(hidden), rotation, needed)
        hidden = (hidden if needed is None else hidden[:, needed]) + self.dropout(update)

        inputs = self.mlp_norm(hidden)
        if self.mixing is not None:
            previous, before = self.mixing.chunk(2)
            padded = functional.pad(inputs, (0, 0, 2, 0))
            inputs = inputs + previous * padded[:, 1:-1] + before * padded[:, :-2]
            if needed is not None and positions is not None:
                kept = torch.searchsorted(needed, positions)
                hidden, inputs = hidden[:, kept], inputs[:, kept]
        wide = self.up(inputs)
        if self.is_gpt2:
            wide = functional.gelu(wide, approximate="tanh")
        else:
            gate, wide = wide.chunk(2, dim=-1)
            wide = functional.silu(gate) * wide
        return hidden + self.dropout(self.down(wide))

    def _attention(
        self, inputs: Tensor, rotation: Tensor | None, positions: Tensor | None
    ) -> Tensor:
        query, key, value = rearrange(
            self.attention_in(inputs), "b t (three h d) -> three b h t d", three=3, h=self.n_heads
        )
        wanted = slice(None) if positions is None else positions
        query = query[:, :, wanted]
        if rotation is not None:
            query, key = _rotate(query, rotation[:, wanted]), _rotate(key, rotation)
        dropout = self.dropout.p if self.training else 0.0
        mixed = attend(query, key, value, positions, self.window, dropout)
        return self.attention_out(rearrange(mixed, "b h t d -> b t (h d)"))


def _norm(config: ModelConfig) -> nn.Module:
    assert config.width
    if config.is_gpt2:
        return nn.LayerNorm(config.width)
    return nn.RMSNorm(config.width, eps=1e-6, elementwise_affine=False)


def _rotation(length: int, head_width: int, device: torch.device) -> Tensor:
    """Cosines and sines (2, t, d / 2) of the rotary angles."""
    rates = _ROTARY_BASE ** (-torch.arange(0, head_width, 2, device=device) / head_width)
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    """Normalise queries or keys (b, h, t, d), and turn each pair of channels by its angle."""
    cosine, sine = rotation
    first, second = functional.rms_norm(heads.float(), heads.shape[-1:], eps=1e-6).chunk(2, dim=-1)
    turned = torch.cat([first * cosine - second * sine, first * sine + second * cosine], dim=-1)
    return turned.to(heads.dtype)
