import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.models.legacy_weights import DTYPES, read_legacy


def saved(content):
    torch.save(content, "old.pth", _use_new_zipfile_serialization=False)
    return Path("old.pth")


def test_every_kind_of_tensor_comes_back():
    whole = torch.arange(24.0).view(2, 3, 4)
    state = OrderedDict({name: whole.to(dtype) for name, dtype in DTYPES.items()})
    state |= {"part": whole[1, 1:].T, "scalar": torch.tensor(7), "empty": torch.ones(0, 2)}
    state |= {"empty count": torch.ones(0).long(), "parameter": torch.nn.Parameter(whole + 1)}
    found = read_legacy(saved({"state_dict": state, "rank1": np.float32(0.5), "epoch": 3}))
    torch.testing.assert_close(found["state_dict"], dict(state), rtol=0, atol=0)
    assert found["epoch"] == 3


def test_code_in_the_file_does_not_run():
    class Touch:
        def __reduce__(self):
            return open, ("touched", "w")

    for path in (saved({"weight": Touch()}), Path("plain.pth")):
        Path("plain.pth").write_bytes(pickle.dumps(Touch()))
        with pytest.raises(lp.UserError, match="would run code"):
            lp.load_weights(torch.nn.Linear(2, 2), str(path))
    assert not Path("touched").exists()


@pytest.mark.parametrize("lost", [1, 8, 16, 40, 200])
def test_a_file_that_was_cut_short_is_refused(lost):
    path = saved(torch.nn.Linear(2, 2).state_dict())
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(lp.UserError, match="damaged"):
        lp.load_weights(torch.nn.Linear(2, 2), str(path))
