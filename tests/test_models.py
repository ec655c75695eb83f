import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from ginc.config.loading import load_runs
from ginc.models import build_model
from ginc.models.attention import attend
from ginc.training.optimizers import Muon


def test_gpt2_style_gives_hugging_faces_logits():
    torch.manual_seed(0)
    shape = {"n_positions": 128, "n_embd": 64, "n_layer": 3, "n_head": 2}
    theirs = GPT2LMHeadModel(GPT2Config(vocab_size=50, **shape)).eval()
    ours = build_model(load_runs({"model.style": "gpt2", "model.n_layers": 3})[""], 50).eval()
    names = {
        "position_embedding": "wpe",
        "embedding": "wte",
        "blocks": "h",
        "attention_norm": "ln_1",
        "mlp_norm": "ln_2",
        "norm": "ln_f",
        "attention_in": "attn.c_attn",
        "attention_out": "attn.c_proj",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
    }
    assert len(list(ours.parameters())) == len(list(theirs.parameters()))
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            twin = theirs.transformer.get_parameter(
                ".".join(names.get(part, part) for part in name.split("."))
            )
            assert parameter.std().item() == pytest.approx(
                twin.std().item(), rel=0.1
            )  # the same initialisation
            twin.normal_(std=0.2)
            parameter.copy_(twin.T if twin.ndim == 2 and "blocks" in name else twin)
        tokens = torch.randint(50, (3, 100))
        torch.testing.assert_close(ours(tokens), theirs(tokens).logits, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("length", "window"), [(1, 4), (70, 1), (70, 70), (200, 30), (200, 130)])
def test_attention_equals_its_definition(length, window, dtype):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, length, 8).to(dtype)
    expected = torch.empty(2, 2, length, 8)
    for at in range(length):
        seen = slice(max(0, at - window + 1), at + 1)
        scores = query[:, :, at, None].float() @ key[:, :, seen].float().mT / 8**0.5
        expected[:, :, at, None] = scores.softmax(dim=-1) @ value[:, :, seen].float()
    tolerance = {"atol": 1e-5 if dtype == torch.float32 else 0.05, "rtol": 0}
    found = attend(query, key, value, None, window, 0.0)
    torch.testing.assert_close(found.float(), expected, **tolerance)
    some = torch.arange(0, length, 7)
    found = attend(query[:, :, some], key, value, some, window, 0.0)
    torch.testing.assert_close(found.float(), expected[:, :, some], **tolerance)


@pytest.mark.parametrize("shape", [(48, 16), (16, 48)])
def test_muon_takes_torchs_steps(shape):
    torch.manual_seed(0)
    start = torch.randn(2, *shape)
    ours, theirs = ([torch.nn.Parameter(matrix.clone()) for matrix in start] for _ in range(2))
    optimizers = (
        Muon(ours, 0.1, 0.1, torch.float32),
        torch.optim.Muon(theirs, 0.1, weight_decay=0.1, momentum=0.9),
    )
    for _ in range(4):
        for mine, twin in zip(ours, theirs, strict=True):
            mine.grad = torch.randn(shape)
            twin.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    gap, travelled = torch.stack(ours) - torch.stack(theirs), torch.stack(theirs) - start
    assert gap.norm() < 0.02 * travelled.norm()  # theirs rounds to bfloat16
