"""Learn from images without labels, by giving each the person whom it is clearly nearest to.

    lreid-bench --strategy sft-t+pseudo-labels --plugin examples/pseudo_labels.py \\
        --set data.label_rate=0.2
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

import lreid_plugins as lp


@dataclass(eq=False)
class PseudoLabels(lp.StrategyPlugin):
    """Before each epoch, guess the unlabelled images' people. Train on the surest guesses."""

    name = "pseudo-labels"
    check_settings = {"data.label_rate": 0.3}  # noqa: RUF012

    weight: float = lp.option(1.0, "of the identity loss on guessed labels", ge=0)
    share: float = lp.option(0.5, "of the guesses that are used, the surest first", gt=0, le=1)

    def setup(self, model):
        self.places = self.guesses = torch.empty(0, dtype=torch.long)

    def before_training_epoch(self, strategy, **kwargs):
        domain = self.current_domain
        if not len(domain.unlabelled):
            self.setup(domain.model)
            return
        people, person_of = domain.labels.unique(return_inverse=True)
        labelled = F.normalize(domain.features())
        sums = labelled.new_zeros(len(people), labelled.shape[1]).index_add_(0, person_of, labelled)
        cosines = F.normalize(domain.unlabelled.features()) @ F.normalize(sums).T

        best_two, nearest = cosines.topk(2)
        lead = best_two[:, 0] - best_two[:, 1]
        self.places = lead.topk(round(self.share * len(lead))).indices
        self.guesses = people[nearest[self.places, 0]]

    def losses(self, step):
        if not len(self.places):
            return {}
        domain, drawn = self.current_domain, torch.randint(len(self.places), step.labels.shape)
        images = domain.augment(domain.unlabelled.images(self.places[drawn]))
        loss = domain.identity_loss(step.forward(images).logits, self.guesses[drawn])
        return {"guessed": self.weight * loss}


@lp.hookimpl
def lreid_strategies():
    return [PseudoLabels]


if __name__ == "__main__":
    from lreid_plugins.testing import check_strategy

    print("Passed:", ", ".join(check_strategy(PseudoLabels)))
