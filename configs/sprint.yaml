# The quickest recipe found that brings a Transformer within KL 0.05 of `bayes` on the paper's
# world, from sampled tokens. Chosen on train.seed 100 and 101; the benchmark uses other seeds.
extends: paper
train:
  steps: 750
  muon_learning_rate: 0.03
eval:
  n_progress_points: 0
