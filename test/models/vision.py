"""Compare every column of SmolVLM's profile, taken with --keep-tokens on one picture, with PyTorch."""

import argparse
import json
import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.ipc
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from agreement import Column, Limits, judge
from reference import FAMILIES, KINDS, Family

VISION_LAYER = r"model\.vision_model\.encoder\.layers\.(\d+)\."
SMOLVLM = Family(
    AutoModelForImageTextToText.from_pretrained,
    "prompt",
    {
        VISION_LAYER + r"layer_norm([12])": r"v.blk.\1.ln\2",
        VISION_LAYER + r"self_attn\.([qkv]|out)_proj": r"v.blk.\1.attn_\2",
        VISION_LAYER + r"mlp\.fc1": r"v.blk.\1.ffn_up",
        VISION_LAYER + r"mlp\.fc2": r"v.blk.\1.ffn_down",
        r"model\.vision_model\.post_layernorm": "v.post_ln",
        r"model\.connector\.modality_projection\.proj": "mm.model.fc",
        **FAMILIES["llama"].sites,
    },
)


def in_table(gelu: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Give what ggml_vec_gelu_f32 does, whose table ends at 10."""
    return torch.where(x >= 10, x, gelu.forward(x.half().float()).half().float())


def measure(folder: Path, slices: torch.Tensor, tokens: list[int | None]) -> list[Column]:
    """Run the model in float32. Among the tokens, None stands for an embedding of a slice."""
    model = SMOLVLM.load(folder, dtype=torch.float32).eval()
    # Patches are numbered in order. transformers 4.57 rounds their rows and columns down by one.
    model.model.vision_model.embeddings.position_embedding.register_forward_pre_hook(
        lambda _, inputs: torch.arange(inputs[0].shape[1]).expand_as(inputs[0])
    )
    # ggml's GELU is a table of f16. A few patches magnify such rounding to 3%.
    for layer in model.model.vision_model.encoder.layers:
        layer.mlp.activation_fn.register_forward_hook(lambda module, inputs, _: in_table(module, inputs[0]))
    columns: list[Column] = []

    def record(kind: str, site: str, module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        maxima = KINDS[kind].tensor(module, inputs[0]).abs().amax(dim=-1).flatten()
        columns.extend(Column(kind, site, place, x) for place, x in enumerate(maxima.tolist()))

    for name, module in model.named_modules():
        for kind in KINDS:
            if type(module).__name__.endswith(KINDS[kind].classes):
                site = SMOLVLM.site(name.replace("text_model.", ""))
                module.register_forward_pre_hook(partial(record, kind, site))
    ids = [model.config.image_token_id if token is None else token for token in tokens]
    with torch.inference_mode():
        model(input_ids=torch.tensor([ids]), pixel_values=slices[None])
    return columns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="the folder from Hugging Face")
    parser.add_argument("--picture", type=Path, required=True, help="of the encoder's own size")
    parser.add_argument("--median", type=float, required=True, help="limit of each role's median error")
    parser.add_argument("--worst", type=float, required=True, help="limit of any column's error")
    args = parser.parse_args()

    table = pyarrow.ipc.open_file(args.profile).read_all()
    facts = json.loads(table.schema.metadata[b"rangeprof"])
    starts = [piece["position"] for piece in facts["slices"]]
    patches = {site["name"]: site["widths"][1] for site in facts["sites"] if site.get("in_projector")}
    # PyTorch has no module for attention's products, and its convolution makes no patches.
    weightless = {
        site["name"] for site in facts["sites"] if site["op"] == "MUL_MAT" and not site.get("weight_type")
    }
    left_out = weightless | {"v.patch_embd"}
    wanted = table.select(["kind", "site", "position", "patch", "token", "max_abs", "nonfinite"])
    rows = [r for r in wanted.to_pylist() if r["kind"] in KINDS and r["site"] not in left_out]

    got = []
    for row in rows:
        place = row["position"]
        if row["site"] in patches:
            place = starts.index(place) * patches[row["site"]] + row["patch"]
        got.append(Column(row["kind"], row["site"], place, math.nan if row["nonfinite"] else row["max_abs"]))
    tokens = [row["token"] for row in rows if row["kind"] == "input" and row["site"] == "output"]
    print(f"{len(starts)} slices, {len(tokens)} tokens, {len(rows)} columns")
    pixels = torch.tensor(np.array(Image.open(args.picture).convert("RGB"))).permute(2, 0, 1) / 127.5 - 1
    if "v.patch_embd.cast" in patches:  # later builds narrow a convolution's input
        pixels = pixels.half().float()
    want = measure(args.model, pixels.expand(len(starts), -1, -1, -1), tokens)
    if problems := judge(got, want, Limits(args.median, args.worst)):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
