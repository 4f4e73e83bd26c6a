"""paced-features: regress payoffs and moves on features, and act on posterior draws at the pacing price.

`learner` holds what happens at each step, and `planner` what happens at each plan. `lookahead` values the
future, and `changes` notices when the past stops counting. The regressions are in `budgetrl.models`.
"""
