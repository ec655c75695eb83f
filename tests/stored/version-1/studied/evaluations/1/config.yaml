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
  transition_floor: 0.2
  prior: null
  entity_zipf: 0.0
  n_chains: null
  n_memories: 1
  description_share: 0.0
corpus:
  dataset: null
  seed: 0
  fresh: false
  n_documents: 4
  document_length: 32
  n_validation_documents: 2
  validation_length: 9
  prior: null
  noise: 0.0
  concept_zipf: 0.0
  fresh_concepts: false
  switch_rate: 0.0
  prompt_share: 0.0
  prompt_format: direct
  example_lengths:
  - 3
  - 5
  relabelled_share: 0.0
  packing: none
  pack_into: sequence
  packed_share: 1.0
  piece_length: 7
  hidden_states: false
prompts:
  seed: 0
  n_prompts: 20
  example_lengths:
  - 3
  n_examples:
  - 0
  - 2
  conditions:
  - gold
  imported: false
model:
  kind: lstm
  n_layers: 1
  width: 4
  dropout: 0.0
  style: modern
  n_heads: null
  mixing: true
  attention_window: null
  objective: causal
train:
  seed: 0
  steps: 4
  batch_size: 4
  context_length: 8
  targets: sampled
  mask_share: 0.15
  optimizer: muon
  learning_rate: 0.03
  muon_learning_rate: 0.02
  weight_decay: 0.03
  warmup_steps: 0
  decay_share: 0.7
  plateau_steps: null
  plateau_patience: 0
  carry_state: false
  gradient_clip: null
  precision: float32
  compile: null
eval:
  bayes_floor: 0.01
  emission_noise: 0.001
  prompt_bayes: true
  n_read_out_prompts: 1000
  n_pool_concepts: 2000
  n_progress_points: 2
  n_progress_prompts: 250
  progress_n_examples: 16
study:
  example_length: 3
  n_examples:
  - 2
  n_shown: 4
  n_prompts: 4
  n_pool_concepts: 40000
report:
  against: []
  studies:
  - bayes
  - format
  - positions
  - recognition
launch:
  accelerator: auto
  devices: 1
  nodes: 1
  workers: null
  threads: null
  checkpoint_seconds: 30.0
  snapshots: null
  slurm: false
  slurm_options: {}
wandb:
  mode: disabled
  project: ginc
  entity: null
