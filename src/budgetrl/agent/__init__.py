"""An agent for a live system: overlapping episodes, saved files and the journal."""
