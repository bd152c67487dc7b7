"""Column maxima from PyTorch's forward hooks, under rangeprof's names.

Another family of models is a row in FAMILIES. Another kind is a row in KINDS.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from agreement import Column


@dataclass(frozen=True)
class Family:
    load: Any  # a from_pretrained of transformers
    phase: str  # of the prompt's tokens
    sites: dict[str, str]  # from a pattern for a module's name to its site

    def site(self, module: str) -> str:
        for pattern, site in self.sites.items():
            if match := re.fullmatch(pattern, module):
                return match.expand(site)
        raise LookupError(f"{module} has no site; add it to FAMILIES")


LLAMA_LAYER = r"model\.layers\.(\d+)\."
BERT_LAYER = r"encoder\.layer\.(\d+)\."
T5_LAYER = r"(enc|dec)oder\.block\.(\d+)\.layer\."

# By the model_type of config.json. The first pattern that matches counts.
FAMILIES = {
    "llama": Family(
        AutoModelForCausalLM.from_pretrained,
        "prompt",
        {
            LLAMA_LAYER + r"input_layernorm": r"blk.\1.attn_norm",
            LLAMA_LAYER + r"self_attn\.([qkv])_proj": r"blk.\1.attn_\2",
            LLAMA_LAYER + r"self_attn\.o_proj": r"blk.\1.attn_output",
            LLAMA_LAYER + r"post_attention_layernorm": r"blk.\1.ffn_norm",
            LLAMA_LAYER + r"mlp\.(gate|up|down)_proj": r"blk.\1.ffn_\2",
            r"model\.norm": "output_norm",
            r"lm_head": "output",
        },
    ),
    "bert": Family(
        partial(AutoModel.from_pretrained, add_pooling_layer=False),  # the converter drops it
        "encoder",
        {
            r"embeddings\.LayerNorm": "token_embd_norm",
            BERT_LAYER + r"attention\.self\.([qkv])\w+": r"blk.\1.attn_\2",
            BERT_LAYER + r"attention\.output\.dense": r"blk.\1.attn_output",
            BERT_LAYER + r"attention\.output\.LayerNorm": r"blk.\1.attn_output_norm",
            BERT_LAYER + r"intermediate\.dense": r"blk.\1.ffn_up",
            BERT_LAYER + r"output\.dense": r"blk.\1.ffn_down",
            BERT_LAYER + r"output\.LayerNorm": r"blk.\1.layer_output_norm",
        },
    ),
    "t5": Family(
        AutoModelForSeq2SeqLM.from_pretrained,
        "encoder",
        {
            T5_LAYER + r"0\.layer_norm": r"\1.blk.\2.attn_norm",
            T5_LAYER + r"0\.SelfAttention\.([qkvo])": r"\1.blk.\2.attn_\3",
            r"decoder\.block\.(\d+)\.layer\.1\.layer_norm": r"dec.blk.\1.cross_attn_norm",
            T5_LAYER + r"1\.EncDecAttention\.([qkvo])": r"\1.blk.\2.cross_attn_\3",
            T5_LAYER + r"[12]\.layer_norm": r"\1.blk.\2.ffn_norm",
            T5_LAYER + r"[12]\.DenseReluDense\.wi_0": r"\1.blk.\2.ffn_gate",
            T5_LAYER + r"[12]\.DenseReluDense\.wi_1": r"\1.blk.\2.ffn_up",
            T5_LAYER + r"[12]\.DenseReluDense\.wo": r"\1.blk.\2.ffn_down",
            r"(enc|dec)oder\.final_layer_norm": r"\1.output_norm",
            r"lm_head": "output",
        },
    ),
}

# The sites whose columns belong to the tokens that a decoder generates. The K
# and V of cross-attention are the prompt's.
DECODER_SITE = re.compile(r"output|dec\.(?!.*cross_attn_[kv]$).*")


@dataclass(frozen=True)
class Kind:
    classes: str  # how the names of its modules' classes end
    tensor: Callable[[torch.nn.Module, torch.Tensor], torch.Tensor]  # from a module and its input


KINDS = {
    "input": Kind("Linear", lambda _, x: x),
    "output": Kind("Linear", lambda module, x: x @ module.weight.T),  # ggml adds a bias afterwards
    "block_sum": Kind("Linear", lambda _, x: x.unflatten(-1, (-1, 32)).sum(dim=-1)),
    "norm_input": Kind("Norm", lambda _, x: x),
}


class Token(NamedTuple):
    position: int
    token: int
    phase: str


def measure(folder: Path, gguf: Path | None, text: str, generate: int) -> tuple[list[Token], list[Column]]:
    """Run the model in float32, with the dequantized weights of gguf if it is given.

    An encoder-decoder goes on to run up to generate tokens through its decoder.
    """
    config = AutoConfig.from_pretrained(folder)
    family = FAMILIES[config.model_type]
    source, file = (gguf.parent, gguf.name) if gguf else (folder, None)
    model = family.load(source, gguf_file=file, dtype=torch.float32).eval()

    prompt = AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    tokens = [Token(position, token, family.phase) for position, token in enumerate(prompt)]
    arguments = {"input_ids": torch.tensor([prompt])}
    if config.is_encoder_decoder:
        # The last token to come out, which may be the end of the text, never goes in.
        answer = model.generate(**arguments, do_sample=False, max_new_tokens=generate)[:, :-1]
        arguments["decoder_input_ids"] = answer
        tokens += [Token(at, token, "generated") for at, token in enumerate(answer[0].tolist(), len(prompt))]

    columns: list[Column] = []

    def record(kind: str, site: str, module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        first = len(prompt) if config.is_encoder_decoder and DECODER_SITE.fullmatch(site) else 0
        maxima, channels = KINDS[kind].tensor(module, inputs[0]).abs().max(dim=-1)
        peaks = zip(maxima.flatten().tolist(), channels.flatten().tolist(), strict=True)
        columns.extend(Column(kind, site, position, *peak) for position, peak in enumerate(peaks, first))

    for name, module in model.named_modules():
        for kind in KINDS:
            if type(module).__name__.endswith(KINDS[kind].classes):
                module.register_forward_pre_hook(partial(record, kind, family.site(name)))
    with torch.inference_mode():
        model(**arguments)
    return tokens, columns
