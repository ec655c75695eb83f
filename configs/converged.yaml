# The positive control: the world of `small`, trained until both models pass every verdict.
extends: small
prompts:
  n_prompts: 2000
train:
  targets: exact
  steps: 6000
report:
  studies: [bayes, convergence]
