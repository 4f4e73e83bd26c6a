"""Tables and Gymnasium environments, in and out.

`tables` turns any source into a `Table`. From one, `models` reads a problem, `logs` a log, `policy_tables` a
policy, and `assignment` the rows for `Policy.assign`. `writing` saves tables. `gym` speaks to Gymnasium.
"""
