"""The built-in methods. They import only what a third party's method may."""

from lreid_plugins import StrategyPlugin
from lreid_plugins.strategies.aka import AKA
from lreid_plugins.strategies.crl import CRL, CRLTriplet
from lreid_plugins.strategies.joint import Joint
from lreid_plugins.strategies.lwf import LwF
from lreid_plugins.strategies.replay import Replay
from lreid_plugins.strategies.sft import SFT, SFTTriplet
from lreid_plugins.strategies.spd import SPD

STRATEGIES: list[type[StrategyPlugin]] = [
    SFT,
    SFTTriplet,
    LwF,
    SPD,
    CRL,
    CRLTriplet,
    AKA,
    Joint,
    Replay,
]
