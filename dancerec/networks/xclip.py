"""X-CLIP B/32 (Ni et al., 2022), as a part that sees and a part that reads."""

from pathlib import Path

import torch
from torch import Tensor, nn

from dancerec.networks.layers import Attention, imagenet_batch, pretrained

FRAMES, WIDTH = 8, 512
_PATCH_WIDTH, _TOKENS, _VOCABULARY = 768, 77, 49_408


class _Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        # CLIP's activation is x * sigmoid(1.702 x).
        return self.fc2(nn.functional.silu(self.fc1(tokens).mul_(1.702), inplace=True).div_(1.702))


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer_norm1, self.self_attn = nn.LayerNorm(width), Attention(width, width // 64)
        self.layer_norm2, self.mlp = nn.LayerNorm(width), _Mlp(width)

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        """The tokens attend to each other and to any `context`, or else to the earlier ones."""
        seen = self.layer_norm1(tokens if context is None else torch.cat([tokens, context], dim=1))
        tokens = tokens + self.self_attn(
            seen[:, : tokens.shape[1]], seen, is_causal=context is None
        )
        return tokens + self.mlp(self.layer_norm2(tokens))


class _FrameLayer(_Layer):
    """Each frame also reads a message from the others."""

    def __init__(self) -> None:
        super().__init__(width := _PATCH_WIDTH)
        self.message_fc, self.message_ln = nn.Linear(width, width), nn.LayerNorm(width)
        self.message_attn = Attention(width, width // 64)

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        messages = self.message_fc(tokens[:, 0]).unflatten(0, (-1, FRAMES)).float()
        messages = messages + self.message_attn(self.message_ln(messages))
        return super().forward(tokens, messages.flatten(0, 1)[:, None])


class VideoEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = _PATCH_WIDTH
        self.patch_embedding = nn.Conv2d(3, width, 32, stride=32, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.positions = nn.Parameter(torch.zeros(50, width))
        self.pre_layernorm, self.post_layernorm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(_FrameLayer() for _ in range(12)))
        self.visual_projection = nn.Linear(width, WIDTH, bias=False)
        self.times, self.mit = nn.Parameter(torch.zeros(1, FRAMES, WIDTH)), _Layer(WIDTH)

    @classmethod
    def load(cls, folder: Path, device: str) -> "VideoEncoder":
        prefixes = {
            "mit": "mit.encoder.layers.0",
            "times": "mit.position_embedding",
            "blocks": "vision_model.encoder.layers",
            "positions": "vision_model.embeddings.position_embedding.weight",
        }
        prefixes |= {
            n: f"vision_model.embeddings.{n}" for n in ("patch_embedding", "class_embedding")
        }
        prefixes |= {n: f"vision_model.{n}" for n in ("pre_layernorm", "post_layernorm")}
        return pretrained(cls, folder, device, prefixes)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(views, 8, 224, 224, 3) uint8 -> each view's (512,), frames (8, 512) and patches."""
        patches = self.patch_embedding(imagenet_batch(views.flatten(0, 1))).flatten(2).mT
        tokens = torch.cat([self.class_embedding.expand(len(patches), 1, -1), patches], dim=1)
        tokens = self.blocks(self.pre_layernorm(tokens + self.positions)).unflatten(0, (-1, FRAMES))
        frames = self.visual_projection(self.post_layernorm(tokens[:, :, 0]))
        videos = (
            self.mit(frames + self.times, self.times[:, :0].expand(len(frames), -1, -1)) + frames
        )
        return videos.mean(dim=1), frames, tokens[:, :, 1:]


class _PromptLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.cross_attn = nn.LayerNorm(WIDTH), Attention(WIDTH, 8, unbiased="qkv")
        self.norm3, self.feed = nn.LayerNorm(WIDTH), _Mlp(WIDTH)

    def forward(self, texts: Tensor, scenes: Tensor) -> Tensor:
        texts = texts + self.cross_attn(self.norm1(texts), scenes)
        return texts + self.feed(self.norm3(texts))


class TextEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.zeros(_VOCABULARY, WIDTH))
        self.positions = nn.Parameter(torch.zeros(_TOKENS, WIDTH))
        self.blocks = nn.Sequential(*(_Layer(WIDTH) for _ in range(12)))
        self.final_layer_norm = nn.LayerNorm(WIDTH)
        self.text_projection = nn.Linear(WIDTH, WIDTH, bias=False)
        self.prompts_visual_layernorm = nn.LayerNorm(_PATCH_WIDTH)
        self.prompts_visual_projection = nn.Parameter(torch.zeros(_PATCH_WIDTH, WIDTH))
        self.scene_norm, self.alpha = nn.LayerNorm(WIDTH), nn.Parameter(torch.zeros(WIDTH))
        self.decoder = nn.ModuleList(_PromptLayer() for _ in range(2))
        self.logit_scale = nn.Parameter(torch.zeros(()))

    @classmethod
    def load(cls, folder: Path, device: str) -> "TextEncoder":
        prefixes = {
            "words": "text_model.embeddings.token_embedding.weight",
            "positions": "text_model.embeddings.position_embedding.weight",
            "blocks": "text_model.encoder.layers",
            "final_layer_norm": "text_model.final_layer_norm",
            "scene_norm": "prompts_generator.layernorm",
            "alpha": "prompts_generator.alpha",
            "decoder": "prompts_generator.decoder",
            "cross_attn.out_proj": "cross_attn.proj",
            "feed.fc1": "mlp.0",
            "feed.fc2": "mlp.3",
        }
        return pretrained(cls, folder, device, prefixes)

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, tokens) -> (texts, 512). The end mark has the highest number."""
        states = self.blocks(self.words[tokens] + self.positions[: tokens.shape[1]])
        return self.text_projection(
            self.final_layer_norm(states[range(len(tokens)), tokens.argmax(1)])
        )

    def logits(self, meanings: Tensor, videos: Tensor, patches: Tensor) -> Tensor:
        """(views, texts). Each text is adapted to what is in a view before they are compared."""
        scenes = self.prompts_visual_layernorm(patches).mean(dim=1) @ self.prompts_visual_projection
        scenes = self.scene_norm(scenes.float())
        prompts = meanings.float().expand(len(videos), -1, -1)
        for layer in self.decoder:
            prompts = layer(prompts, scenes)
        cosines = torch.cosine_similarity(
            videos[:, None].float(), meanings + self.alpha * prompts, 2
        )
        return self.logit_scale.exp() * cosines


def tokenize(texts: list[str], folder: Path) -> Tensor:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding()  # it reads up to the end mark, so what follows is nothing to it
    return torch.tensor([text.ids for text in tokenizer.encode_batch(texts)])
