import pytest
import torch
from PIL import Image
from torch import nn

import lreid_plugins as lp
from lreid_plugins.inference.activation import activation_map
from lreid_plugins.models.cost import image_cost

CPU = torch.device("cpu")


class Known(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.neck = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm1d(4)
        self.classifier = nn.Linear(4, 1000)
        self.metric = lp.Metric(torch.zeros(4), torch.ones(4, 2))

    def forward(self, images):
        tokens = self.convolution(images).flatten(2).mT[:, None]
        attended = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        assert len(self.classifier.weight) == 1000  # Its shape alone is no use of it.
        return self.metric(self.neck(attended.mean((1, 2))))


def test_by_hand():
    cost = image_cost(Known().eval(), (6, 4), CPU)
    places = 4 * 2
    assert cost.multiply_adds == places * 4 * 27 + 2 * places * places * 4 + 4 * 2
    assert cost.test_parameters == 4 * 27 + 2 * 4 + 4 * 2
    assert cost.milliseconds > 0


def test_a_run_records_it_without_its_classifiers(finished, run_of):
    whole, cut = finished.cost, run_of("scatter").cost
    network = lp.Embedder(finished.folder).module.network
    weights = sum(parameter.numel() for parameter in network.backbone.parameters())
    assert whole["test_parameters"] == weights + 3 * network.width  # A neck, and one row of logits.
    assert min(whole["multiply_adds"], cut["multiply_adds"], cut["milliseconds"]) > 0


@pytest.mark.parametrize("place", [(2, 1), (9, 4)])
def test_an_activation_map_peaks_where_the_feature_looks(place, finished):
    class OneCell(nn.Module):
        def forward(self, images):
            return images[:, :, (2 * place[0] + 1) * 32 // 24, (2 * place[1] + 1) * 16 // 12]

    model = lp.Embedder(finished.folder)
    model.module.feature = OneCell()
    noise = torch.randint(256, (32, 16, 3), dtype=torch.uint8).numpy()
    heat = activation_map(model, Image.fromarray(noise))
    assert heat[place] == heat.max() > 0
    assert (heat > 1e-6).sum() <= 9
