"""Published and customary learners, to compare with."""
