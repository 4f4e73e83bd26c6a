"""What was observed, in the user's units and in a form that belongs to no learner."""
