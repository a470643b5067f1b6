"""The built-in methods. They import only what a third party's method may."""

from lreid_plugins import StrategyPlugin
from lreid_plugins.strategies.aka import AKA
from lreid_plugins.strategies.bi_c2r import BiC2R
from lreid_plugins.strategies.clip_reid import ClipReID
from lreid_plugins.strategies.crl import CRL, CRLTriplet
from lreid_plugins.strategies.dask import DASK
from lreid_plugins.strategies.dkp import DKP
from lreid_plugins.strategies.dkp_plus import DKPPlus
from lreid_plugins.strategies.ewc import EWC
from lreid_plugins.strategies.fuse import Fuse
from lreid_plugins.strategies.joint import Joint
from lreid_plugins.strategies.keel import Keel
from lreid_plugins.strategies.krkc import KRKC
from lreid_plugins.strategies.lstkc import LSTKC
from lreid_plugins.strategies.lstkc_plus import LSTKCPlus
from lreid_plugins.strategies.lwf import LwF
from lreid_plugins.strategies.pad import PAD
from lreid_plugins.strategies.patchkd import PatchKD
from lreid_plugins.strategies.replay import Replay
from lreid_plugins.strategies.scatter import Scatter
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
    PatchKD,
    KRKC,
    LSTKC,
    LSTKCPlus,
    DKP,
    DASK,
    DKPPlus,
    BiC2R,
    ClipReID,
    PAD,
    Scatter,
    Keel,
    Joint,
    Fuse,
    Replay,
    EWC,
]
