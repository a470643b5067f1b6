from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.config.settings import TrainSettings
from lreid_plugins.data.loading.sampler import IdentitySampler
from tests.helpers import TINY, scores, tiny_trainer, trained_digest


def test_a_batch_is_groups_of_look_alikes_and_everyone_leads_one():
    # Five sets of twenty people who look the same.
    looks, labels = np.eye(5, dtype="f").repeat(20, 0), np.arange(100).repeat(3)
    settings = TrainSettings(identities_per_batch=7, images_per_identity=2)
    sampler = IdentitySampler(labels.tolist(), settings, "key", looks_of=lambda people: looks)
    batches = [labels[sampler.batch(iteration)] for iteration in range(100)]
    assert all(sorted(Counter(batch).values()) == [2] * 7 for batch in batches)
    for first, second, *others in (batch[::2] // 20 for batch in batches):
        assert others == [first] * 3 + [second] * 2
    assert Counter(p for batch in batches for p in batch[:4:2]) == dict.fromkeys(range(100), 2)


def test_look_alikes_go_by_the_images():
    """Each person is dressed in one of four colours, and their names say nothing of it."""
    colours = torch.tensor([[250, 0, 0], [0, 250, 0], [0, 0, 250], [200, 200, 0]])
    colour_of = torch.randperm(48) % 4
    images = [
        ((colours[colour_of[person], :, None, None] + torch.randint(6, (3, 32, 16))).byte(), person)
        for person in range(48)
        for _ in range(3)
    ]
    benchmark = lp.make_benchmark([lp.Domain.from_datasets("d", train=images)], image_size="32x16")
    mixed = {}
    for wanted in (False, True):
        batches = []

        class Watcher(lp.StrategyPlugin):
            name = "watcher"

            def losses(self, step, batches=batches):
                batches.append(colour_of[step.labels])
                return {}

        trained_digest(tiny_trainer(Watcher(), settings={"train.look_alikes": wanted}), benchmark)
        mixed[wanted] = np.mean([len(batch.unique()) for batch in batches])
    assert mixed[True] == 1 < 2 < mixed[False]


@pytest.mark.parametrize("strategy", ["lwf", "replay", "joint"])
def test_a_run_with_look_alikes_resumes_exactly(strategy, tiny):
    asked = tiny | {"settings": TINY | {"train.look_alikes": True}}
    with pytest.raises(lp.Interrupted):
        lp.run(strategy, **asked, output="run", max_time=0)
    assert scores(lp.resume("run")) == scores(lp.run(strategy, **asked))


def test_a_backbone_that_gives_a_vector_has_look_alikes_too():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 16, 8))
    digests = {
        trained_digest(
            tiny_trainer(
                model=lp.create_model(deepcopy(network), image_size="32x16"),
                settings={"train.look_alikes": wanted},
            )
        )
        for wanted in (False, True)
    }
    assert len(digests) == 2
