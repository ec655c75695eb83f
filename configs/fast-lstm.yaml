# An LSTM as accurate as the paper's or better, in under 10 minutes on 2 cores, on its world
# and corpus. Most of that accuracy needs no examples.
# Chosen on train.seed 100 and prompts.seed 100; docs/paper.md reports other seeds.
extends: paper-small
model:
  kind: lstm
  dropout: 0.15
train:
  steps: 7000
