"""The dataset format of the code that Xie et al. released. docs/formats.md describes it."""

DOCUMENT_FILES = {"train": "train", "validation": "val"}
PROMPT_FILES = {"gold": "id", "reference-ood": "ood", "unseen": "unseen"}
"""What each condition's files start with. The reference has no `unseen` prompts, but some of its
forks put them in the `ood` files."""
PROMPT_INFIX = "_prompts_randomsample_"
TOKENIZER = "tokenizer.json"
END_OF_TEXT = "[endoftext]"
"""Its token 0, which no text holds. Its other ids are ours plus 1."""
