"""The orders that a shortlist can have. It imports nothing, so that the commands' help can list them."""

from typing import Literal

RankBy = Literal["p_ground_state", "e_above_competitors", "p_stable", "e_above_hull_pred", "e_form_pred"]
DEFAULT_ORDER: RankBy = "p_ground_state"
#: The same order against the DFT hull alone.
WITHOUT_COMPETITORS: dict[RankBy, RankBy] = {"p_ground_state": "p_stable", "e_above_competitors": "e_above_hull_pred"}
