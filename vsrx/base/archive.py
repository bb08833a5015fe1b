"""Nested dictionaries of tensors and JSON values, in safetensors files. Loading one runs no code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from vsrx.base.errors import InputError
from vsrx.base.files import write


def save(path: Path, tree: Mapping[str, Any]) -> None:
    """Write all of it or none of it."""
    tensors: dict[str, torch.Tensor] = {}

    def strip(node: Any) -> Any:
        if isinstance(node, torch.Tensor):
            tensors[key := str(len(tensors))] = node.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": key}
        if isinstance(node, Mapping):
            return {"pairs": [[key, strip(value)] for key, value in node.items()]}  # keeps integer keys
        if isinstance(node, list | tuple):
            return [strip(item) for item in node]
        return node.item() if hasattr(node, "item") else node

    tensors["tree"] = torch.frombuffer(bytearray(json.dumps(strip(tree)).encode()), dtype=torch.uint8)
    tensors["checksum"] = torch.tensor(_checksum(tensors))
    write(path, safetensors.torch.save(tensors))


def load(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())  # in one read, since training may be replacing the file
        if int(tensors.pop("checksum")) != _checksum(tensors):
            raise ValueError("its checksum is wrong")
        tree = json.loads(tensors["tree"].numpy().tobytes())
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None

    def dress(node: Any) -> Any:
        if isinstance(node, dict) and "tensor" in node:
            return tensors[node["tensor"]].to(device, copy=True)
        if isinstance(node, dict):
            return {key: dress(value) for key, value in node["pairs"]}
        return [dress(item) for item in node] if isinstance(node, list) else node

    return dict(dress(tree))


def _checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    crc = 0
    for key in sorted(tensors):
        crc = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc
