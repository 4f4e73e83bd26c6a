"""Policies fitted to, and scored on, logged episodes. docs/logs.md describes the method.

`evidence` splits a log into folds. `listed` and `featured` each model the other folds, choose a policy on
that model, and score a policy on the fold's own rows. `crossfit` joins the folds' scores, `intervals` bounds
their mean, and `estimate` gives the verdict.
"""
