"""Gymnasium environments: those with a model as problems and back, and any other as a simulator."""
