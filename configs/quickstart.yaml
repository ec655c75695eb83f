# A first run: a Transformer and an LSTM on the paper's world, with every transition made
# positive. Every prompt is then possible, `bayes` is exact, and examples clearly help.
extends: paper
world:
  transition_floor: 0.1
prompts:
  n_prompts: 2000
  example_lengths: [3, 5, 10]
  conditions: [gold]
train:
  context_length: 64
grid:
  model.kind: [transformer, lstm]
