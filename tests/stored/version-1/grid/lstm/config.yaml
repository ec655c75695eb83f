world:
  file: null
  seed: 1111
  vocab_size: 6
  n_entities: 2
  n_properties: 3
  n_concepts: 2
  n_unseen_concepts: 1
  n_permutations: null
  transition_temperature: 0.1
  start_temperature: 10.0
  entity_persistence: 0.9
  transition_floor: 0.0
  prior: null
corpus:
  dataset: null
  seed: 0
  fresh: false
  n_documents: 4
  document_length: 20
  n_validation_documents: 2
  validation_length: 13
  prior: null
  hidden_states: false
prompts:
  seed: 0
  n_prompts: 4
  example_lengths:
  - 3
  n_examples:
  - 0
  - 1
  conditions:
  - gold
  - unseen
model:
  kind: lstm
  n_layers: 1
  width: 4
  dropout: 0.0
  style: modern
  n_heads: null
  mixing: true
  attention_window: null
train:
  seed: 0
  steps: 3
  batch_size: 2
  context_length: 12
  targets: sampled
  optimizer: muon
  learning_rate: 0.03
  muon_learning_rate: 0.02
  weight_decay: 0.03
  warmup_steps: 0
  decay_share: 0.7
  gradient_clip: null
  precision: float32
  compile: null
eval:
  bayes_floor: 0.01
  emission_noise: 0.001
  prompt_bayes: true
  n_progress_points: 1
  n_progress_prompts: 250
  progress_n_examples: 16
launch:
  accelerator: cpu
  devices: 1
  nodes: 1
  workers: null
  threads: null
  checkpoint_seconds: 30.0
  slurm: false
  slurm_options: {}
wandb:
  mode: disabled
  project: ginc
  entity: null
