"""paced-features: regress payoffs and moves on features, and act on posterior draws at the pacing price.

`learner` holds what happens at each step, and `planner` what happens at each plan. `changes` notices when the
past stops counting. The regressions are in `budgetrl.models`, and the oracles in `budgetrl.planning`.
"""
