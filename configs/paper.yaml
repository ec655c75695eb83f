# The world, corpus and prompts of Xie et al. (arXiv 2111.02080) at vocabulary 50, which are
# ginc's defaults, with the default small Transformer.
world:
  seed: 1111
  vocab_size: 50
