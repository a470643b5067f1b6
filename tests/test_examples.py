import runpy
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY

pytestmark = pytest.mark.slow


def example(name):
    return runpy.run_path(str(REPOSITORY / "examples" / name))["main"]


def test_stock_naive(capsys):
    assert example("stock_naive.py")(epochs=1)["unseen"] > 0.2
    assert "mAP_Stream/eval_phase/unseen_stream" in capsys.readouterr().out
    assert list(Path("runs/tb").iterdir())


def test_methods_in_naive():
    assert example("methods_in_naive.py")("aka", epochs=1)["seen"] > 0.15  # Untrained: 0.07.


def test_own_backbone_and_data():
    matrix = example("own_backbone_and_data.py")(epochs=2).matrix
    assert matrix.score(2, "dusk") > matrix.score(0, "dusk") + 0.2
