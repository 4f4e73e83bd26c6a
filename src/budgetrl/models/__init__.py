"""What is kept of experience, and the models that are fitted to it. They know nothing of money."""
