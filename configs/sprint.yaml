# The quickest recipes found that come within KL 0.05 of `bayes` on the paper's world, from sampled
# tokens. They were chosen on train.seed 100 and 101; the benchmark uses other seeds.
extends: paper
eval:
  n_progress_points: 0
grid:
  recipe:
    transformer:
      model: {n_layers: 3, width: 96, n_heads: 1}
      train: {steps: 620, muon_learning_rate: 0.03}
    lstm:
      model: {kind: lstm, width: 128}
      train: {steps: 1150, muon_learning_rate: 0.05, learning_rate: 0.06}
