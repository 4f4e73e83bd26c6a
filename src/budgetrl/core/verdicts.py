"""What an interval says of a gain, in a log or in a live run."""

PROVEN, APPARENT, UNPROVEN, LOSS, UNKNOWN = "proven", "apparent", "unproven", "loss", "cannot be judged"
