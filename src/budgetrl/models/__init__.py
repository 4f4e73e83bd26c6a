"""What is kept of experience, and the models that are fitted to it. They know nothing of money.

With features, `samples` keeps the steps, and `model` fits `payoffs` and `moves` to them or to a log. With
listed states, a run's `counts` or a log's `tables` give the `dynamics` that planning works on.
"""
