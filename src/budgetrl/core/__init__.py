"""The problem and its limits, and one step of it: a request, its decision and the outcome."""
