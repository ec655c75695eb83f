"""Score a Hugging Face causal language model whose token ids are the reference's: ours plus 1.

python eval/hugging_face.py [MODEL_FOLDER]

Train such a model on the files of `ginc export`. With no folder, a small untrained GPT-2 stands in.
"""

import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, GPT2Config

import ginc


class HuggingFace(torch.nn.Module):
    """Tokens to logits. As a module, it also offers its layers to the probes."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens + 1).logits.roll(-1, dims=-1)  # special tokens go last

    def untrained(self) -> "HuggingFace":
        """The probes' control."""
        return HuggingFace(AutoModelForCausalLM.from_config(self.model.config))


world = ginc.load_world("paper")
if sys.argv[1:]:
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], local_files_only=True)
    if (path := Path(sys.argv[1], "tokenizer.json")).exists():
        ids = Tokenizer.from_file(str(path)).get_vocab()
        has_our_ids = all(ids.get(name) == token + 1 for token, name in enumerate(world.vocabulary))
    else:  # the size of its vocabulary is all that there is to go by
        has_our_ids = model.config.vocab_size == world.vocab_size + 1
    if not has_our_ids:
        sys.exit(
            f"{sys.argv[1]} lacks the tokenizer that `ginc export` writes, so its scores would mean"
            " nothing. Train a model on the export, and keep that tokenizer.json in its folder."
        )
else:
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = AutoModelForCausalLM.from_config(GPT2Config(vocab_size=world.vocab_size + 1, **sizes))

prompts = ginc.sample_prompts(world, n_prompts=500, n_examples=8, example_length=5)
table = ginc.evaluate([HuggingFace(model), "bayes"], prompts, n_examples=[0, 2, 8])
table = table.query("metric in ('accuracy', 'true_concept_mass')")
print(table.pivot(index=["metric", "n_examples"], columns="predictor", values="value"))
