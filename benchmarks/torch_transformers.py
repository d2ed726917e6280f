"""PyTorch's side of the transformers in models/modern, with the same parameter names."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Permute, StochasticDepth

CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Block(nn.Module):
    def __init__(self, width: int, attention: nn.Module, mlp: nn.Module, drop_rate: float = 0, eps: float = 1e-5):
        super().__init__()
        self.norm1, self.attn, self.norm2, self.mlp = nn.LayerNorm(width, eps), attention, nn.LayerNorm(width, eps), mlp
        self.drop_path = StochasticDepth(drop_rate, "row")

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads, self.qkv, self.proj = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))


class VitSmall(nn.Module):
    """The structure of timm's vit_small_patch16_224."""

    def __init__(self, classes: int = 1000, patches: int = 196, width: int = 384):
        super().__init__()
        self.cls_token = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.pos_embed = nn.Parameter(torch.randn(1, 1 + patches, width) * 0.02)
        self.patch_embed = named(proj=nn.Conv2d(3, width, 16, 16))
        self.blocks = nn.Sequential()
        for _ in range(12):
            mlp = named(fc1=nn.Linear(width, 4 * width), act=nn.GELU(), fc2=nn.Linear(4 * width, width))
            self.blocks.append(Block(width, SelfAttention(width, 6), mlp, eps=1e-6))
        self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patch_embed(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(len(images), -1, -1), tokens], 1) + self.pos_embed
        return self.head(self.norm(self.blocks(x))[:, 0])


class ReducedAttention(nn.Module):
    """Takes and gives [N, H, W, C]."""

    def __init__(self, width: int, heads: int, reduction: int):
        super().__init__()
        self.heads, self.q, self.reduce = heads, nn.Linear(width, width), nn.Sequential()
        if reduction > 1:
            shrink = nn.Conv2d(width, width, reduction, reduction)
            self.reduce.extend([Permute(CHANNELS_FIRST), shrink, Permute(CHANNELS_LAST), nn.LayerNorm(width)])
        self.kv, self.proj = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, features = len(x), x.shape[3] // self.heads
        q = self.q(x).reshape(batch, -1, self.heads, features).transpose(1, 2)
        k, v = self.kv(self.reduce(x)).reshape(batch, -1, 2, self.heads, features).permute(2, 0, 3, 1, 4).unbind()
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))


def mix_feed_forward(width: int) -> nn.Module:
    return named(
        fc1=nn.Linear(width, 4 * width),
        to_image=Permute(CHANNELS_FIRST),
        dwconv=nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width),
        to_tokens=Permute(CHANNELS_LAST),
        act=nn.GELU(),
        fc2=nn.Linear(4 * width, width),
    )


class SegformerB0(nn.Module):
    """MiT-B0 and the all-MLP decoder, with the scores resized to the image."""

    def __init__(self, classes: int = 19):
        super().__init__()
        self.stages, self.laterals, fan_in = nn.ModuleList(), nn.ModuleList(), 3
        stages = [(32, 1, 8, 7, 4), (64, 2, 4, 3, 2), (160, 5, 2, 3, 2), (256, 8, 1, 3, 2)]
        for i, (width, heads, reduction, kernel, stride) in enumerate(stages):
            embedding = [nn.Conv2d(fan_in, width, kernel, stride, kernel // 2), Permute(CHANNELS_LAST)]
            blocks = [
                Block(width, ReducedAttention(width, heads, reduction), mix_feed_forward(width), 0.1 * depth / 7)
                for depth in (2 * i, 2 * i + 1)
            ]
            self.stages.append(nn.Sequential(*embedding, nn.LayerNorm(width), *blocks, nn.LayerNorm(width)))
            self.laterals.append(nn.Linear(width, 256))
            fan_in = width
        blend = [nn.Conv2d(1024, 256, 1, bias=False), nn.BatchNorm2d(256), nn.ReLU(inplace=True)]
        self.head = nn.Sequential(*blend, nn.Dropout2d(0.1), nn.Conv2d(256, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        maps: list[Tensor] = []
        x = images
        for stage, linear in zip(self.stages, self.laterals, strict=True):
            tokens = stage(x)
            lateral = linear(tokens).permute(CHANNELS_FIRST)
            maps.insert(0, F.interpolate(lateral, maps[-1].shape[2:], mode="bilinear") if maps else lateral)
            x = tokens.permute(CHANNELS_FIRST)
        return F.interpolate(self.head(torch.cat(maps, 1)), images.shape[2:], mode="bilinear")
