"""Our learners, which need only a cap."""
