"""Going live beside today's rule: who gets each episode, the floor on losses, and the gain so far.

`episodes` assigns each episode and counts it once its reward is final. `guard` sets the learner's share, and
`gain` gives the interval. With no rule, `blind` compares the run with a policy that ignores the state.
"""
