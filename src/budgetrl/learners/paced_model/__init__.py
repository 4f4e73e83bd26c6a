"""paced-model, the default learner for listed states. `learner` is the way in."""
