"""DETR with a ResNet-50 (Carion et al., 2020), for finding people."""

import math
from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn

from dancerec.networks.layers import Attention, imagenet_batch, pretrained

_WIDTH = 256
_PERSON = 1  # among COCO's classes


class _Layer(nn.Module):
    def __init__(self, *, decodes: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(_WIDTH, 8), nn.LayerNorm(_WIDTH)
        if decodes:
            self.encoder_attn = Attention(_WIDTH, 8)
            self.encoder_attn_layer_norm = nn.LayerNorm(_WIDTH)
        self.fc1, self.fc2 = nn.Linear(_WIDTH, 2048), nn.Linear(2048, _WIDTH)
        self.final_layer_norm = nn.LayerNorm(_WIDTH)

    def forward(self, tokens: Tensor, places: Tensor, *picture: Tensor) -> Tensor:
        """A decoder's layer also gets the picture's keys and values."""
        tokens = self.self_attn_layer_norm(tokens + self.self_attn(tokens + places, None, tokens))
        if picture:
            seen = self.encoder_attn(tokens + places, *picture)
            tokens = self.encoder_attn_layer_norm(tokens + seen)
        return self.final_layer_norm(tokens + self.fc2(self.fc1(tokens).relu_()))


class Detr(nn.Module):
    def __init__(self) -> None:
        from torchvision.models import resnet50

        super().__init__()
        self.resnet = nn.Sequential(OrderedDict(list(resnet50().named_children())[:-2]))
        self.input_projection = nn.Conv2d(2048, _WIDTH, 1)
        self.encoding = nn.ModuleList(_Layer(decodes=False) for _ in range(6))
        self.decoding = nn.ModuleList(_Layer(decodes=True) for _ in range(6))
        self.queries, self.last_norm = nn.Parameter(torch.randn(100, _WIDTH)), nn.LayerNorm(_WIDTH)
        self.class_labels_classifier = nn.Linear(_WIDTH, 92)
        self.boxes = nn.ModuleList(nn.Linear(_WIDTH, size) for size in (_WIDTH, _WIDTH, 4))

    @classmethod
    def load(cls, folder: Path, device: str) -> "Detr":
        prefixes = {
            "resnet": "model.backbone.conv_encoder.model",
            "input_projection": "model.input_projection",
            "encoding": "model.encoder.layers",
            "decoding": "model.decoder.layers",
            "queries": "model.query_position_embeddings.weight",
            "last_norm": "model.decoder.layernorm",
            "boxes": "bbox_predictor.layers",
        }
        return pretrained(cls, folder, device, prefixes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(images, height, width, 3) uint8 -> for 100 guesses in each, the chance that it is a
        person, and its centre and size in 0..1.
        """
        maps = self.input_projection(self.resnet(imagenet_batch(images)))
        tokens, places = maps.flatten(2).mT.float(), _places(maps)
        for layer in self.encoding:
            tokens = layer(tokens, places)
        guesses = tokens.new_zeros(len(images), *self.queries.shape)
        for layer in self.decoding:
            guesses = layer(guesses, self.queries, tokens + places, tokens)
        guesses, (first, second, third) = self.last_norm(guesses), self.boxes
        chances = self.class_labels_classifier(guesses).float().softmax(dim=2)[..., _PERSON]
        return chances, third(second(first(guesses).relu_()).relu_()).float().sigmoid()


def _places(maps: Tensor) -> Tensor:
    """(cells, 256): sines and cosines of each cell's row, and then of its column."""
    turns = [torch.arange(1, n + 1, device=maps.device) * (2 * math.pi / n) for n in maps.shape[2:]]
    periods = 10_000 ** (torch.arange(64, device=maps.device) / 64)
    angles = torch.stack(torch.meshgrid(*turns, indexing="ij"), dim=2)[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=4).reshape(-1, _WIDTH)
