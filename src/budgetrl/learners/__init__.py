"""One algorithm a file: its maths, settings, state and steps."""
