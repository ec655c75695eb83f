# Documents under a skewed prior. The `bayes` study estimates it from each model's outputs.
extends: quickstart
corpus:
  prior: [8, 4, 2, 1, 1]
  n_documents: 10000  # more and shorter, so that the concepts' shares are near the prior
  document_length: 1024
prompts:
  example_lengths: [3]
report:
  studies: [bayes]
