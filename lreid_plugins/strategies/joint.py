"""Joint training, the upper reference."""

from dataclasses import dataclass

from lreid_plugins import StrategyPlugin


@dataclass(eq=False)
class Joint(StrategyPlugin):
    """One step on all domains together, with one head, for as many epochs as the sequence has."""

    name = "joint"
    paper = "The upper reference in Pu et al., CVPR 2021"
    joint = True
    stores_images = True
