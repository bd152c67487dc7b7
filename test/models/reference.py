"""Column maxima from PyTorch's forward hooks, under rangeprof's names.

Another family of models is a row in FAMILIES. Another kind is a row in KINDS.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from agreement import Column


@dataclass(frozen=True)
class Family:
    loader: Any  # one of transformers' Auto classes
    sites: dict[str, str]  # from a pattern for a module's name to its site
    run: Callable[[torch.nn.Module, torch.Tensor], object] = lambda model, tokens: model(tokens)

    def site(self, module: str) -> str:
        for pattern, site in self.sites.items():
            if match := re.fullmatch(pattern, module):
                return match.expand(site)
        raise LookupError(f"{module} has no site; add it to FAMILIES")


# By the model_type of config.json.
FAMILIES = {
    "llama": Family(
        AutoModelForCausalLM,
        {
            r"model\.layers\.(\d+)\.self_attn\.([qkv])_proj": r"blk.\1.attn_\2",
            r"model\.layers\.(\d+)\.self_attn\.o_proj": r"blk.\1.attn_output",
            r"model\.layers\.(\d+)\.mlp\.(gate|up|down)_proj": r"blk.\1.ffn_\2",
            r"lm_head": "output",
        },
    ),
}


@dataclass(frozen=True)
class Kind:
    modules: tuple[type[torch.nn.Module], ...]
    tensor: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # from a module's input and result


KINDS = {
    "input": Kind((torch.nn.Linear,), lambda activation, _: activation),
}


def tokenize(folder: Path, text: str) -> list[int]:
    return list(AutoTokenizer.from_pretrained(folder)(text)["input_ids"])


def measure(folder: Path, gguf: Path | None, tokens: list[int]) -> list[Column]:
    """Run the model in float32, with the dequantized weights of gguf if it is given."""
    family = FAMILIES[AutoConfig.from_pretrained(folder).model_type]
    source, file = (gguf.parent, gguf.name) if gguf else (folder, None)
    model = family.loader.from_pretrained(source, gguf_file=file, dtype=torch.float32).eval()
    columns: list[Column] = []

    def record(kind: str, site: str, _: object, inputs: tuple[torch.Tensor], result: torch.Tensor) -> None:
        maxima = KINDS[kind].tensor(inputs[0], result).abs().amax(dim=-1).flatten()
        columns.extend(Column(kind, site, position, x) for position, x in enumerate(maxima.tolist()))

    for name, module in model.named_modules():
        for kind in KINDS:
            if isinstance(module, KINDS[kind].modules):
                module.register_forward_hook(partial(record, kind, family.site(name)))
    with torch.inference_mode():
        family.run(model, torch.tensor([tokens]))
    return columns
