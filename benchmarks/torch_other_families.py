"""PyTorch's side of the networks in benchmarks/other_families."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY, TOKENS, WIDTH, HEADS, HIDDEN = 32_000, 1024, 512, 8, 1408
BASE, TIME, GROUPS = 128, 512, 32


class DecoderBlock(nn.Module):
    cosines: Tensor
    sines: Tensor

    def __init__(self) -> None:
        super().__init__()
        pairs = WIDTH // HEADS // 2
        angles = (torch.arange(TOKENS)[:, None] * torch.exp(torch.arange(pairs) * -math.log(1e4) / pairs)).repeat(1, 2)
        self.register_buffer("cosines", angles.cos())
        self.register_buffer("sines", angles.sin())
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def rotated(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cosines + torch.cat([-second, first], -1) * self.sines

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        q, k, v = (of(y).reshape(len(y), TOKENS, HEADS, -1).transpose(1, 2) for of in (self.q, self.k, self.v))
        attended = F.scaled_dot_product_attention(self.rotated(q), self.rotated(k), v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        z = self.norm2(x)
        return x + self.down(F.silu(self.gate(z)) * self.up(z))


def language_model() -> nn.Module:
    blocks = [DecoderBlock() for _ in range(8)]
    head = nn.Linear(WIDTH, VOCABULARY, bias=False)
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.RMSNorm(WIDTH), head)


def conv3x3(fan_in: int, fan_out: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(fan_in, fan_out, 3, stride, 1)


def activated_norm(channels: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(GROUPS, channels), nn.SiLU())


class PixelAttention(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.qkv = nn.Sequential(nn.GroupNorm(GROUPS, channels), nn.Conv2d(channels, 3 * channels, 1))
        self.out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(len(x), 3, 4, x.shape[1] // 4, -1).transpose(3, 4).contiguous().unbind(1)
        return x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(2, 3).reshape(x.shape))


class TimedBlock(nn.Module):
    def __init__(self, fan_in: int, fan_out: int, attends: bool):
        super().__init__()
        self.first = nn.Sequential(activated_norm(fan_in), conv3x3(fan_in, fan_out))
        self.shift = nn.Sequential(nn.SiLU(), nn.Linear(TIME, fan_out))
        self.second = nn.Sequential(activated_norm(fan_out), nn.Dropout(0.1), conv3x3(fan_out, fan_out))
        self.skip = nn.Identity() if fan_in == fan_out else nn.Conv2d(fan_in, fan_out, 1)
        self.attention = PixelAttention(fan_out) if attends else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.attention(self.skip(x) + self.second(self.first(x) + self.shift(time)[:, :, None, None]))


class DiffusionUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths, skips = [BASE, 2 * BASE, 2 * BASE, 2 * BASE], [BASE]
        self.embedding = nn.Sequential(nn.Linear(BASE, TIME), nn.SiLU(), nn.Linear(TIME, TIME))
        self.stem = conv3x3(3, BASE)
        self.down, self.shrink, self.up, self.grow = (nn.ModuleList() for _ in range(4))
        for level, width in enumerate(widths):
            for _ in range(2):
                self.down.append(TimedBlock(skips[-1], width, level == 1))
                skips.append(width)
            if level < len(widths) - 1:
                self.shrink.append(conv3x3(width, width, 2))
                skips.append(width)
        channels = skips[-1]
        self.middle = nn.ModuleList(TimedBlock(channels, channels, attends) for attends in (True, False))
        for level, width in reversed(list(enumerate(widths))):
            for _ in range(3):
                self.up.append(TimedBlock(channels + skips.pop(), width, level == 1))
                channels = width
            if level > 0:
                self.grow.append(nn.Sequential(nn.Upsample(scale_factor=2), conv3x3(channels, channels)))
        self.head = nn.Sequential(activated_norm(BASE), conv3x3(BASE, 3))

    def forward(self, images: Tensor, steps: Tensor) -> Tensor:
        rates = torch.exp(torch.arange(BASE // 2, device=steps.device) * (-2 * math.log(1e4) / BASE))
        angles = steps[:, None] * rates
        time = self.embedding(torch.cat([angles.sin(), angles.cos()], 1))
        skips = [self.stem(images)]
        for i, block in enumerate(self.down):
            skips.append(block(skips[-1], time))
            if i % 2 == 1 and i // 2 < len(self.shrink):
                skips.append(self.shrink[i // 2](skips[-1]))
        x = skips[-1]
        for block in self.middle:
            x = block(x, time)
        for i, block in enumerate(self.up):
            x = block(torch.cat([x, skips.pop()], 1), time)
            if i % 3 == 2 and i // 3 < len(self.grow):
                x = self.grow[i // 3](x)
        return self.head(x)
