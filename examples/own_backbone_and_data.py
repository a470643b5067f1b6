"""Your own nn.Module as the backbone, and your own torch data sets as domains."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import lreid_plugins as lp


def striped_people(first_id: int, count: int, camera: int, brightness: float) -> TensorDataset:
    """A stand-in for your data: items are (image, identity, camera), with pixels in [0, 1]."""
    identities = torch.arange(first_id, first_id + count).repeat_interleave(3)
    looks = [torch.rand(3, 4, 1, generator=torch.manual_seed(i)) for i in identities.tolist()]
    images = nn.functional.interpolate(torch.stack(looks), (32, 16))
    torch.manual_seed(camera)
    light = torch.rand(len(images), 3, 1, 1)
    images = brightness * (0.4 * images + 0.5 * light + 0.1 * torch.rand_like(images))
    return TensorDataset(images, identities, torch.full_like(identities, camera))


def site(name: str, first_id: int, brightness: float) -> lp.Domain:
    return lp.Domain.from_datasets(
        name,
        train=striped_people(first_id, 100, 0, brightness),
        query=striped_people(first_id + 100, 20, 1, brightness),
        gallery=striped_people(first_id + 100, 20, 2, brightness),
    )


def main(epochs: int = 3) -> lp.ReIDEvaluationPlugin:
    benchmark = lp.make_benchmark([site("day", 0, 1.0), site("dusk", 200, 0.6)], image_size="32x16")
    backbone = nn.Sequential(  # Any module from images to a feature map or a vector.
        nn.Conv2d(3, 16, 4, stride=4), nn.BatchNorm2d(16), nn.Flatten(), nn.Linear(16 * 8 * 4, 64)
    )
    trainer = lp.ReIDTrainer(
        model=lp.create_model(backbone, image_size="32x16"),
        plugins=[lp.create_strategy("lwf")],
        settings={"train.epochs": epochs, "train.lr": 0.01, "augment.pad": 0},
    )
    trainer.eval(benchmark.test_stream)  # Step 0: the untrained model.
    for experience in benchmark.train_stream:
        trainer.train(experience)
        trainer.eval(benchmark.test_stream)
    return trainer.evaluator


if __name__ == "__main__":
    print("mAP on generated stripes:", main().matrix.summary("mAP"))
