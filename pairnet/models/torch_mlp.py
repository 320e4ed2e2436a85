"""The forward pass of a multilayer perceptron in torch, shared by training and reconstruction."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from pairnet.errors import InputError

ACTIVATIONS = {"relu": torch.relu_, "selu": torch.selu_}
ALIGNMENT = 8  # bf16 values in the 16 bytes that tensor cores load at once


def _is_supported_gpu() -> bool:
    """Whether this build of torch has kernels for the first GPU, or for an older one."""
    major, minor = torch.cuda.get_device_capability()
    architectures = map(int, re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list())))
    return 10 * major + minor >= min(architectures, default=0)


def select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _is_supported_gpu() else "cpu"
    device = torch.device(name)
    if name != "cpu" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}, but torch finds {torch.cuda.device_count() or 'no'} CUDA GPUs")
    return device


def select_dtype(device: torch.device, is_large: bool) -> torch.dtype:
    """bf16 where the hardware has it. On a CPU, only a large network repays the conversions."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = is_large and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_bf16 else torch.float32


def _split_bfloat16(values: Tensor) -> tuple[Tensor, Tensor]:
    high = values.bfloat16()
    return high, (values - high).bfloat16()


def _apply_input_layer(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """One bf16 product with 16 significant bits, since 8 would round a position to several mm.

    With both factors split into a high and a low part, x w = x_high w_high + x_low w_high + x_high w_low.
    """
    padding = -(inputs.shape[1] + 1) % ALIGNMENT
    x_high, x_low = _split_bfloat16(torch.cat([inputs, inputs.new_ones(len(inputs), 1 + padding)], 1))
    w_high, w_low = _split_bfloat16(torch.cat([weight, bias[:, None], weight.new_zeros(len(weight), padding)], 1))
    return linear(torch.cat([x_high, x_low, x_high], 1), torch.cat([w_high, w_high, w_low], 1))


def compute_logits(
    layers: Sequence[tuple[Tensor, Tensor]], activation: str, inputs: Tensor, dtype: torch.dtype = torch.float32
) -> Tensor:
    """float32 (row_count,) from float32 inputs (row_count, input_count). The hidden activations have `dtype`."""
    x = linear(inputs, *layers[0]) if dtype == torch.float32 else _apply_input_layer(inputs, *layers[0])
    for weight, bias in layers[1:]:
        x = linear(ACTIVATIONS[activation](x), weight.to(dtype), bias.to(dtype))
    return x[:, 0].float()
