"""The peers' models, and the bare training loop that they run in."""

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

VOCAB_SIZE = 50


class HuggingFace(nn.Module):
    def __init__(self, n_layers, width, n_heads, context_length, dropout, attention="sdpa"):
        super().__init__()
        self.model = GPT2LMHeadModel(
            GPT2Config(
                vocab_size=VOCAB_SIZE,
                n_positions=context_length,
                n_embd=width,
                n_layer=n_layers,
                n_head=n_heads,
                attn_implementation=attention,
                use_cache=False,
                bos_token_id=None,
                eos_token_id=None,
                **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout),
            )
        )

    def forward(self, tokens):
        return self.model(tokens).logits


class BareLSTM(nn.Module):
    def __init__(self, n_layers, width):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCAB_SIZE, width), nn.Linear(width, VOCAB_SIZE)
        self.layers = nn.LSTM(width, width, n_layers, batch_first=True)

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens))[0])


def plain_loss(model, precision):
    def loss(inputs, targets):
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            logits = model(inputs)
        return nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    return loss


def take_step(loss, optimizers, inputs, targets):
    value = loss(inputs, targets)
    value.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return value
