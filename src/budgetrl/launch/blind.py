"""With no rule to compare with: the gain over the best policy that ignores the state, at the run's cost.

That policy was never played, so its reward comes from the learner's model, and a gain is only apparent.
"""

from functools import partial

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.verdicts import APPARENT
from budgetrl.launch.gain import Gain, no_gain, standard_errors, verdict_of
from budgetrl.models.action_means import ActionMeans
from budgetrl.planning.search import best_mixture, best_of

BLIND = "the best policy that ignores the state"
FEWEST_EPISODES = 200


def gain_over_blind(
    actions: ActionMeans, payoffs: Array, episodes: float, planned: int, cost_names: list[str]
) -> Gain:
    """`payoffs` (1 + M,) are the run's per episode. The interval lets every action be as good as it may be
    for one end, and as poor for the other."""
    if episodes < FEWEST_EPISODES or np.isnan(payoffs).any():
        return no_gain(cost_names, BLIND)
    reach, means = standard_errors(episodes, planned), np.array(actions.means)
    favour = reach * np.array(actions.errors) * np.append(1, -np.ones(len(cost_names)))
    rivals = []
    for table in (means, means + favour, means - favour):
        table = np.column_stack([table[:, 0], table[:, 1:].clip(0)])
        rivals.append(best_mixture(partial(best_of, table), payoffs[1:] * (1 + 1e-5)))
    if not rivals[0].feasible:
        return no_gain(cost_names, BLIND)
    gain, low, high = (payoffs[0] - each.reward for each in rivals)
    noise = reach * actions.spread / episodes**0.5
    interval = [float(gain - np.hypot(gain - low, noise)), float(gain + np.hypot(high - gain, noise))]
    return Gain(
        reward=float(gain),
        interval=interval,
        costs=dict(zip(cost_names, (payoffs[1:] - rivals[0].costs).clip(0).tolist(), strict=True)),
        verdict=verdict_of(interval, APPARENT),
        against=BLIND,
    )
