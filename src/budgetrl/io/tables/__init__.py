"""From a file, a folder, a data frame or a dictionary to typed columns whose errors name their place.

`text`, `workbooks` and `frames` each give a `Source`: titles and raw cells. A `Table` finds columns in it by
their titles, and a `Column` turns its cells into numbers, flags, times or labels.
"""
