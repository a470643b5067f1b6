"""Published figures for the standard orders, in percent. None of them was measured here.

first-domain.csv is Table 6 of the supplement to Pu et al., CVPR 2021. final.csv was transcribed
from the result tables in the code repositories of the papers that its `printed_in` names. PAD's
repository has no table, so its row is from a third party's summary of the paper.
"""
