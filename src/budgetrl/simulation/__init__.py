"""`learn`: playing a learner on a problem or a simulator, and scoring the run."""
