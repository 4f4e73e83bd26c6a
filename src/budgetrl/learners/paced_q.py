class PacedQ:
    name="paced-q"
