"""ConvNeXt's block in four steps in place of seven, since it is the default for both pictures and sound."""

from typing import Any

import torch
from timm.layers import GELU, Mlp
from timm.models.convnext import ConvNeXtBlock
from torch import nn
from torch.nn import functional

from transferkit.models.arithmetic import FUSING

ROWS_EXPECTED = 1_024


class FusedBlock(ConvNeXtBlock):
    """Outside `arithmetic.fusing`, it is timm's."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling() or self.training or (fusing := FUSING.get()) is None:
            return super().forward(x)
        dtype, prepared = fusing
        if self not in prepared:
            prepared[self] = self._weights(dtype)
        filters, bias, widening, narrowing = prepared[self]
        x, product = x.to(dtype), torch.ops.mkldnn._linear_pointwise
        mixed = functional.conv2d(x, filters, bias, padding=self.conv_dw.padding, groups=x.shape[1]).permute(0, 2, 3, 1)
        hidden = product(self.norm(mixed), *widening, "gelu", [], "none")
        return product.binary(hidden, x.permute(0, 2, 3, 1).contiguous(), *narrowing, "add").permute(0, 3, 1, 2)

    def _weights(self, dtype: torch.dtype) -> tuple[Any, ...]:
        def laid_out(weight: torch.Tensor, bias: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), ROWS_EXPECTED), bias.to(dtype)

        first, second = self.mlp.fc1, self.mlp.fc2
        return (
            self.conv_dw.weight.to(dtype),
            self.conv_dw.bias.to(dtype),
            laid_out(first.weight, first.bias),
            laid_out(second.weight * self.gamma[:, None], second.bias * self.gamma),
        )


def fuse(network: Any) -> None:
    """Those blocks that are of the plain design."""
    for block in network.modules():
        if (
            type(block) is ConvNeXtBlock
            and type(block.mlp) is Mlp
            and not block.use_conv_mlp
            and block.gamma is not None
            and type(block.mlp.act) in (GELU, nn.GELU)
            and isinstance(block.shortcut, nn.Identity)
            and block.conv_dw.dilation == (1, 1)
            and block.conv_dw.bias is not None
        ):
            block.__class__ = FusedBlock
