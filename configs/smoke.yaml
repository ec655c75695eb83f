# The quickstart's whole path in seconds. Its models learn next to nothing.
extends: quickstart
corpus:
  n_documents: 50
  document_length: 512
  n_validation_documents: 10
  validation_length: 129
prompts:
  n_prompts: 50
  example_lengths: [3, 5]
  n_examples: [0, 2, 8]
  conditions: [gold, unseen]
model:
  n_layers: 2
  width: 32
train:
  steps: 40
  batch_size: 8
  context_length: 32
eval:
  n_progress_points: 4
