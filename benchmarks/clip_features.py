"""The real CLIP's features beside timm's and open_clip's. It fetches 599 MB once.

    python benchmarks/clip_features.py

The images are noise, at CLIP's own size. It fails unless every cosine is above 0.9999.
"""

import open_clip
import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download

import lreid_plugins as lp
from lreid_plugins.models.clip import B_16, IN_TIMM

TEXTS = ["A photo of a person in a red coat.", "a bicycle"]


@torch.no_grad()
def main() -> None:
    file = hf_hub_download(B_16.hub_id, "open_clip_model.safetensors")
    ours = lp.create_model(recipe="clip", image_size="224x224", normalisation="as-trained").eval()
    of_timm = timm.create_model(
        IN_TIMM, pretrained=True, pretrained_cfg_overlay={"file": file}
    ).eval()
    of_open_clip = open_clip.create_model("ViT-B-16-quickgelu", pretrained=file).eval()

    pixels = torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8)
    mean, std = (
        torch.tensor(of_timm.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    images, token = (pixels / 255 - mean) / std, ours.outputs(pixels).token
    pairs = {
        "class token, timm": (token[:, :768], of_timm.forward_features(images)[:, 0]),
        "projection, timm": (token[:, 768:], of_timm(images)),
        "projection, open_clip": (token[:, 768:], of_open_clip.encode_image(images)),
        "text, open_clip": (
            lp.TextTower(ours)(TEXTS),
            of_open_clip.encode_text(open_clip.tokenize(TEXTS)),
        ),
    }
    cosines = {name: F.cosine_similarity(*pair).min().item() for name, pair in pairs.items()}
    for name, cosine in cosines.items():
        print(f"{name}: {cosine:.6f}")
    raise SystemExit(min(cosines.values()) <= 0.9999)


if __name__ == "__main__":
    main()
