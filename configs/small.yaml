# A world small enough to learn in about a minute, with the verdicts on both models.
extends: quickstart
world:
  n_entities: 4
  n_properties: 5
  vocab_size: 14
  n_concepts: 3
  transition_floor: 0.2
corpus:
  fresh: true
prompts:
  n_prompts: 1000
  example_lengths: [3, 5]
  n_examples: [0, 1, 2, 4, 8, 16]
train:
  steps: 1200
  weight_decay: 0.003
  decay_share: 1
  muon_learning_rate: 0.01
  learning_rate: 0.01
  compile: false
model:
  n_layers: 3
report:
  studies: [bayes]
