"""Directions, and the edits of the residual stream that are made with them."""

from sbb_lens.interventions.direction import Direction, Origin
from sbb_lens.interventions.edits import Ablate, Add, Edit, Intervention, Site
from sbb_lens.interventions.erasure import Erase

__all__ = ["Ablate", "Add", "Direction", "Edit", "Erase", "Intervention", "Origin", "Site"]
