"""Bayesian regression of an outcome on features and an action. It knows only arrays.

    link(mean) = Σ weight · (a product of up to three features' columns) · (a function of the action)

`basis` makes each feature's columns, and `terms` groups their products. Each term has a prior variance of its
own, which `posterior` sets by the evidence, so a term that does not matter is switched off. `screening` finds
the terms worth adding, and `levels` covers categories that are too many for columns, as `projection` and
`slopes` do long vectors. `regressor` joins these into a fit, and `predictor` evaluates several fits, and
draws from their posteriors, in compiled code.

A row of features holds numbers as they are, a category as a whole-number code, and NaN where one is missing.
"""
