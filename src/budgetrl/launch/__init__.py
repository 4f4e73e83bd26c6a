"""Going live beside today's rule: who gets each episode, the floor on losses, and the gain so far.

`lottery` assigns each episode, and `episodes` counts it once its reward is final. `guard` sets the learner's
share, and `gain` gives the interval. With no rule, `blind` compares the run with a state-blind policy.
"""
