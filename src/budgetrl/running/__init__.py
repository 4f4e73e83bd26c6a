"""The steps of an episode, the compiled loop, and regret."""
