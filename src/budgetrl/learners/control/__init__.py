"""paced-control, the learner for a range of actions over several steps.

`settings` needs no JAX, and imports the rest when a run starts. `learner` acts and keeps the experience, and
`planner` makes its plans.
"""
