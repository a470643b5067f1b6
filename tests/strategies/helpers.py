"""Formulas in plain Python, and a way to see a method at work."""

import math
from copy import deepcopy

import torch

import lreid_plugins as lp
from tests.helpers import tiny_benchmark, tiny_trainer


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def unit(a, epsilon=0):
    return [x / (math.sqrt(dot(a, a)) + epsilon) for x in a]


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def softmax(row, temperature=1):
    powers = [math.exp((x - max(row)) / temperature) for x in row]
    return [power / sum(powers) for power in powers]


def softplus(x):
    return math.log1p(math.exp(x))


def aff(rows, temperature=0.1):
    return [softmax([dot(unit(a), unit(b)) for b in rows], temperature) for a in rows]


def kl(targets, predictions):
    return mean(
        sum(p * math.log(p / q) for p, q in zip(*pair, strict=True))
        for pair in zip(targets, predictions, strict=True)
    )


def gaps(anchors, labels, candidates=None, candidate_labels=None):
    """d⁺ − d⁻ of each anchor."""
    others = list(zip(candidates or anchors, candidate_labels or labels, strict=True))
    return [
        max(math.dist(a, b) for b, y in others if y == label)
        - min(math.dist(a, b) for b, y in others if y != label)
        for a, label in zip(anchors, labels, strict=True)
    ]


def cross_entropy(logits, labels):
    return mean(-math.log(softmax(row)[y]) for row, y in zip(logits, labels, strict=True))


def kd(logits, teacher_logits):
    return -4 * mean(
        sum(p * math.log(q) for p, q in zip(softmax(t, 2), softmax(z, 2), strict=False))
        for z, t in zip(logits, teacher_logits, strict=True)
    )


def weights(model):
    return {k: v.clone() for k, v in model.state_dict().items() if v.is_floating_point()}


def assert_mixed(found, new, old, share):
    assert found.keys() == new.keys()
    assert any(not torch.equal(new[name], old[name]) for name in old)
    for name, value in found.items():
        expected = share * new[name] + (1 - share) * old[name] if name in old else new[name]
        torch.testing.assert_close(value, expected, atol=1e-4, rtol=1e-3)


class Witness(lp.StrategyPlugin):
    """First in a stack, it sees each step's models before the method's end-of-domain work."""

    name = "witness"

    def setup(self, model):
        self.began, self.trained, self.data = [], [], []

    def state_dict(self):
        return {}

    def after_training_exp(self, strategy, **kwargs):
        domain = self.current_domain
        self.began.append(domain.previous_model)
        self.trained.append(deepcopy(domain.model).eval())
        self.data.append([torch.cat(part) for part in zip(*domain.batches(), strict=True)])


PLAIN_LOSS = {"train.label_smoothing": 0, "train.softmax": "all-heads"}


def witnessed(method, domains=2, spy=None, model=None, **options):
    """The trainer, the method and the witness after some domains.

    `spy(method, step, losses)` is called in the last iteration, with the losses as numbers.
    """
    method, witness = lp.create_strategy(method, **options), Witness()
    trainer = tiny_trainer(witness, method, settings=PLAIN_LOSS, model=model)
    own = type(method).losses

    def losses(step):
        found = own(method, step)
        if spy and trainer.clock.train_iterations == 6 * domains - 1:
            spy(method, step, {name: value.item() for name, value in found.items()})
        return found

    method.__class__ = type("Spied", (type(method),), {"losses": lambda _, step: losses(step)})
    trainer.train(tiny_benchmark(domains).train_stream)
    assert trainer.clock.train_iterations == 6 * domains
    return trainer, method, witness


def recording(step, passes):
    """The step, with each further pass noted in `passes` as (images, model, output)."""
    forward = step.forward

    def noted(images, model=None):
        passes.append((images, model, forward(images, model)))
        return passes[-1][2]

    object.__setattr__(step, "forward", noted)
    return step


@torch.no_grad()
def pooled(model, images):
    return model.eval().outputs(images).pooled.tolist()
