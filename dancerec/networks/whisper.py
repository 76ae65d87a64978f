"""The first layers of Whisper's encoder (Radford et al., 2022).

They hear the music, where later ones hear words. Unlike the whole, they take any length.
"""

from torch import Tensor, nn
from torch.nn.functional import gelu

from dancerec.networks.layers import Attention


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = Attention(width, width // 64, unbiased="k")
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.self_attn(self.self_attn_layer_norm(tokens))
        return tokens + self.fc2(gelu(self.fc1(self.final_layer_norm(tokens))))


class FirstWhisperLayers(nn.Module):
    def __init__(self, count: int, width: int = 512, bands: int = 80) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(bands, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(
            self.conv1.weight.new_zeros(1500, width)
        )
        self.layers = nn.Sequential(*(_Layer(width) for _ in range(count)))

    def forward(self, spectrograms: Tensor) -> Tensor:
        """(batch, bands, columns) -> (batch, columns / 2, width)."""
        tokens = gelu(self.conv2(gelu(self.conv1(spectrograms)))).mT
        return self.layers(tokens + self.embed_positions.weight[: tokens.shape[1]])
