"""The two learners of Kuang (2020), line for line."""
