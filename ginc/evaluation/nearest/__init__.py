"""The nearest Bayesian: the world and the rule that best explain a predictor's outputs.

`learner` is the family of candidates, `fitting` finds the best of them, and `uncertainty` says how
well the outputs determine it. They load torch, so other packages import them late.
"""
