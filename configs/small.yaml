# A world small enough to learn in about a minute, with the verdicts on both models.
extends: quickstart
world:
  n_entities: 4
  n_properties: 5
  vocab_size: 14
  n_concepts: 3
  transition_floor: 0.4  # evidence comes slowly, so that training sees beliefs overturned
corpus:
  fresh: true
prompts:
  n_prompts: 1000
  example_lengths: [4, 5]  # examples of 3 tokens barely help `bayes` in some of these worlds
  n_examples: [0, 1, 2, 4, 8, 16]
train:
  steps: 1000
  weight_decay: 0.003
  decay_share: 1
  muon_learning_rate: 0.01
  learning_rate: 0.01
  compile: false
model:
  n_layers: 2
  width: 64
report:
  studies: [bayes]
