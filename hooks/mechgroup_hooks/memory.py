"""Refuse work that cannot fit, before it allocates."""

import psutil
import torch


def check_fits(size: int, device: torch.device, what: str, instead: str) -> None:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if size > 0.9 * free:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {instead}"
        )
