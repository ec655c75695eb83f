"""Score a Hugging Face causal language model that was trained on the files of `ginc export`.

python eval/hugging_face.py [MODEL_FOLDER [EXPORT_FOLDER]]

The world is that of the export, or else the paper's. With no model, an untrained GPT-2 stands in.
"""

import math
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
        """The export's ids are ours plus 1, and ginc wants special tokens last."""
        return self.model(tokens + 1).logits.roll(-1, dims=-1)

    def untrained(self) -> "HuggingFace":
        """The probes' control."""
        return HuggingFace(AutoModelForCausalLM.from_config(self.model.config))


world = ginc.load_world(sys.argv[2] if sys.argv[2:] else "paper")
if sys.argv[1:]:
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], local_files_only=True)
    has_our_ids = model.config.vocab_size == world.vocab_size + 1
    if (path := Path(sys.argv[1], "tokenizer.json")).exists():
        ids = Tokenizer.from_file(str(path)).get_vocab()
        has_our_ids = all(ids.get(name) == token + 1 for token, name in enumerate(world.vocabulary))
    if not has_our_ids:
        sys.exit(f"{sys.argv[1]} lacks the tokenizer that `ginc export` writes for this world")
    # Worlds share their tokens' names, but a model of another world does worse than guessing.
    losses = ginc.evaluate(HuggingFace(model), ginc.sample_documents(world, 100, 32))
    if losses.query("metric == 'loss'")["ci_low"].max() > math.log(model.config.vocab_size) + 0.1:
        sys.exit(f"{sys.argv[1]} was trained on another world; name its export after it")
else:
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    model = AutoModelForCausalLM.from_config(GPT2Config(vocab_size=world.vocab_size + 1, **sizes))

prompts = ginc.sample_prompts(world, n_prompts=500, n_examples=8, example_length=5)
table = ginc.evaluate([HuggingFace(model), "bayes"], prompts, n_examples=[0, 2, 8])
table = table.query("metric in ('accuracy', 'true_concept_mass')")
print(table.pivot(index=["metric", "n_examples"], columns="predictor", values="value"))
