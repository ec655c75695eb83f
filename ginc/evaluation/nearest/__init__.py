"""The nearest Bayesian: the world and the rule that best explain a predictor's outputs.

`learner` is one candidate and `family` all of them. `fitting` finds the best, and `uncertainty`
says how well the outputs determine it. They load torch, so other packages import them late.
"""
