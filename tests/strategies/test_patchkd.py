import itertools
import math
from copy import deepcopy

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.strategies.patchkd import PatchKD
from lreid_plugins.strategies.patchkd.patches import PatchSampler, patches_at, relation_loss
from tests.helpers import tiny_benchmark, tiny_trainer
from tests.strategies.helpers import dot, gaps, kd, mean, softmax, unit, witnessed


def relation(student, teacher):
    def scaled(sets):
        distances = [math.dist(a, b) for members in sets for a in members for b in members]
        return [d / mean(x for x in distances if x) for d in distances]

    def part(own, taught):
        errors = [abs(a - b) for a, b in zip(scaled(own), scaled(taught), strict=True)]
        return mean(e * e / 2 if e < 1 else e - 0.5 for e in errors)

    by_slot = [list(zip(*side, strict=True)) for side in (student, teacher)]
    return part(student, teacher) + part(*by_slot)


def test_the_relation_loss_by_hand():
    student = torch.tensor([[0.0, 1.0], [4.0, 7.0]])[..., None].requires_grad_()
    teacher = torch.tensor([[0.0, 2.0], [2.0, 2.0]])[..., None].requires_grad_()
    # Within images, (1, 3) / 2 against (2, 0) / 2. Across them, (4, 6) / 5 against (2, 0) / 2.
    expected = 2 * (0.5**2 / 2 + 1.5 - 0.5) / 8 + 2 * (0.2**2 / 2 + 1.2 - 0.5) / 8
    loss = relation_loss(student, teacher)
    assert loss.item() == pytest.approx(expected)
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, (student, teacher)))


def test_the_sampler_picks_one_position_for_each_patch():
    choice = PatchSampler(4, 3)(torch.rand(5, 4, 3, 2))
    assert choice.sort(2).values.tolist() == [[[0, 0, 0, 0, 0, 1]] * 3] * 5


def test_its_losses_and_what_each_one_trains(monkeypatch):
    choices, tensors, results, losses = [], {}, [], PatchKD.losses
    forward = PatchSampler.forward
    monkeypatch.setattr(
        PatchSampler, "forward", lambda *given: choices.append(forward(*given)) or choices[-1]
    )
    monkeypatch.setattr(PatchKD, "losses", lambda *given: tensors.update(losses(*given)) or tensors)

    def spy(method, step, found):
        places, labels = choices[-1].argmax(2).tolist(), step.labels.tolist()
        own, taught = (
            torch.stack([maps.flatten(1).T[at] for maps, at in zip(side, places, strict=True)])
            for side in (step.output.feature_map, step.teacher.feature_map)
        )
        previous = method.current_domain.previous_model
        taught_logits = deepcopy(previous.heads).train()(taught.flatten(0, 1))[1].tolist()
        own_logits = deepcopy(method.patch_heads)(own.flatten(0, 1))[1].tolist()
        necked = deepcopy(method.patch_heads).eval()(own.flatten(0, 1))[0].view_as(own).tolist()
        assert (len(own_logits[0]), len(taught_logits[0])) == (12, 6)
        entropies = [-sum(p * math.log(p) for p in softmax(row, 2)) for row in taught_logits]
        pairs = [pair for patches in necked for pair in itertools.combinations(patches, 2)]
        expected = {
            "triplet": mean(max(0, g + 0.3) for g in gaps(step.output.pooled.tolist(), labels)),
            "distillation": kd(step.output.logits.tolist(), step.teacher.logits.tolist()),
            "patch-distillation": 0.1 * kd(own_logits, taught_logits),
            "patch-relation": 100 * relation(own.tolist(), taught.tolist()),
            "confidence": 4 * mean(entropies),
            "diversity": 0.5 * mean(dot(unit(a), unit(b)) for a, b in pairs),
        }
        owners = {"network": step.output.feature_map, "sampler": method.sampler[0].weight}
        reached = {
            name: {
                owner
                for owner, tensor in owners.items()
                if torch.autograd.grad(loss, tensor, retain_graph=True, allow_unused=True)[0]
                is not None
            }
            for name, loss in tensors.items()
        }
        results.extend([found, pytest.approx(expected, rel=1e-3, abs=1e-5), reached])

    witnessed("patchkd", spy=spy)
    found, expected, reached = results
    assert found == expected
    assert reached == {
        **{name: {"network"} for name in ("triplet", "distillation", "patch-distillation")},
        **{name: {"network", "sampler"} for name in ("patch-relation", "diversity")},
        "confidence": {"sampler"},
    }


def test_patches_at_one_position_are_at_distance_0_and_out_of_the_mean():
    maps = 50 * torch.rand(2, 6, 512, 2, 1)  # Three patches on two positions always meet.
    choice = PatchSampler(512, 3)(maps[0])
    places = choice.argmax(2).tolist()
    own, taught = (
        [[image[:, p, 0].tolist() for p in at] for image, at in zip(side, places, strict=True)]
        for side in maps
    )
    found = relation_loss(*(patches_at(choice, side) for side in maps))
    assert found.item() == pytest.approx(relation(own, taught), rel=1e-3)


def test_the_patch_heads_follow_the_networks_schedule_and_the_sampler_its_own():
    trainer = tiny_trainer(
        "patchkd", settings={"train.schedule": "step", "train.groups.patchkd.lr": 0.5}
    )
    trainer.train(tiny_benchmark(2).train_stream)
    (method,) = trainer.reid.methods
    rates = {p: group["lr"] for group in trainer.optimizer.param_groups for p in group["params"]}
    assert {rates[p] for p in method.patch_heads.parameters() if p.requires_grad} == {0.02}
    assert {rates[p] for p in method.sampler.parameters()} == {0.5}


def test_a_map_of_one_position_is_refused_before_anything_is_written(tiny, tmp_path):
    settings = tiny["settings"] | {"data.image_size": "16x16"}
    with pytest.raises(lp.UserError, match="gives only one"):
        lp.run("patchkd", **tiny | {"settings": settings}, output="run")
    assert not (tmp_path / "run").exists()
