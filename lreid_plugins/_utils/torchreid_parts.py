"""The one module that imports torchreid.

Its release on PyPI and its upstream source have different module layouts. Attribute access from
these two names is the one form that works in both.
"""

import warnings
from typing import Any

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Cython evaluation")
    from torchreid import data, models

BasicBlock: Any = models.resnet.BasicBlock


def build_model(name: str) -> Any:
    # pretrained=True, the default, would download weights.
    return models.build_model(name, num_classes=1, pretrained=False)


def image_datasets() -> dict[str, type]:
    """torchreid's image data sets, those added by `register_image_dataset` included."""
    return vars(data.datasets)["__image_datasets"]
