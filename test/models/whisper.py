"""Make whisper.cpp's file of a Whisper model and a spoken sentence, and print PyTorch's maxima as JSON."""

import argparse
import json
import struct
import wave
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16000  # Hz, Whisper's
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
STEADY = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # or each run would hear other speech

# For each module of a layer: its name in whisper.cpp's file, and the role that rangeprof should find.
MODULES = {
    "self_attn.q_proj": ("attn.query", "attn_q"),
    "self_attn.k_proj": ("attn.key", "attn_k"),
    "self_attn.v_proj": ("attn.value", "attn_v"),
    "self_attn.out_proj": ("attn.out", "attn_output"),
    "encoder_attn.q_proj": ("cross_attn.query", "cross_attn_q"),
    "encoder_attn.k_proj": ("cross_attn.key", "cross_attn_k"),
    "encoder_attn.v_proj": ("cross_attn.value", "cross_attn_v"),
    "encoder_attn.out_proj": ("cross_attn.out", "cross_attn_output"),
    "fc1": ("mlp.0", "ffn_up"),
    "fc2": ("mlp.2", "ffn_down"),
    "self_attn_layer_norm": ("attn_ln", "attn_norm"),
    "encoder_attn_layer_norm": ("cross_attn_ln", "cross_attn_norm"),
    "final_layer_norm": ("mlp_ln", "ffn_norm"),
}
OUTSIDE_LAYERS = {
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
}


def stored_name(name: str) -> str:
    stack, _, rest = name.partition(".layers.")
    if rest:
        layer, _, rest = rest.partition(".")
        module, _, part = rest.rpartition(".")
        return f"{stack}.blocks.{layer}.{MODULES[module][0]}.{part}"
    for old, new in OUTSIDE_LAYERS.items():
        name = name.replace(old, new)
    return name


def write_ints(out: BinaryIO, *values: int) -> None:
    out.write(struct.pack(f"<{len(values)}i", *values))


def token_bytes(token: str) -> bytes:
    """Undo byte-level BPE's spelling, which moves the bytes that do not print up to 256 and on."""
    hidden = [b for b in range(256) if b <= 32 or 127 <= b <= 160 or b == 173]
    return bytes(hidden[ord(c) - 256] if ord(c) >= 256 else ord(c) for c in token)


def write_model(out: BinaryIO, model: Any, processor: Any) -> None:
    """Write the layout that whisper_model_load reads, with matrices in f16."""
    c = model.config
    out.write(b"lmgg")
    write_ints(out, c.vocab_size)
    write_ints(out, c.max_source_positions, c.d_model, c.encoder_attention_heads, c.encoder_layers)
    write_ints(out, c.max_target_positions, c.d_model, c.decoder_attention_heads, c.decoder_layers)
    write_ints(out, c.num_mel_bins, 1)
    filters = processor.feature_extractor.mel_filters.T.astype("<f4")
    write_ints(out, *filters.shape)
    out.write(filters.tobytes())
    write_ints(out, c.eos_token_id)  # the loader makes up the special tokens, which start here
    for token in processor.tokenizer.convert_ids_to_tokens(range(c.eos_token_id)):
        write_ints(out, len(token_bytes(token)))
        out.write(token_bytes(token))
    for name, tensor in model.model.state_dict().items():
        half = tensor.ndim > 1 and "positions" not in name
        values = tensor.numpy().astype("<f2" if half else "<f4")
        if "conv" in name and values.ndim == 1:
            values = values[:, None]
        write_ints(out, values.ndim, len(stored_name(name)), half, *values.shape[::-1])
        out.write(stored_name(name).encode() + values.tobytes())


def speak(sentence: str, path: Path) -> Any:
    """Save the sentence as 16-bit speech, and return its samples."""
    hf_hub_download("rhasspy/piper-voices", VOICE + ".json")
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", VOICE))
    spoken = np.concatenate([chunk.audio_int16_array for chunk in voice.synthesize(sentence, STEADY)])
    times = np.arange(0, len(spoken), voice.config.sample_rate / RATE)
    samples = np.interp(times, np.arange(len(spoken)), spoken).astype("<i2")
    with wave.open(str(path), "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        out.writeframes(samples.tobytes())
    return samples / 32768


def maxima(model: Any, features: Any) -> dict[str, float]:
    """Give the largest magnitude by "kind site": over the encoder's frames, and at the first token."""
    found: dict[str, float] = {}

    def note(site: str, module: Any, inputs: Any, _: Any) -> None:
        if site.endswith("_norm"):
            found[f"norm_input {site}"] = float(inputs[0].abs().max())
            return
        found[f"input {site}"] = float(inputs[0].abs().max())
        if not site.endswith("conv"):
            found[f"output {site}"] = float((inputs[0] @ module.weight.T).abs().max())

    for stack, part in {"enc": model.model.encoder, "dec": model.model.decoder}.items():
        for layer, block in enumerate(part.layers):
            for name, module in block.named_modules():
                if name in MODULES:
                    role = MODULES[name][1]
                    owner = "enc" if role in ("cross_attn_k", "cross_attn_v") else stack
                    module.register_forward_hook(partial(note, f"{owner}.blk.{layer}.{role}"))
    model.model.encoder.conv1.register_forward_hook(partial(note, "enc.blk.0.conv"))
    model.model.encoder.conv2.register_forward_hook(partial(note, "enc.blk.1.conv"))
    model.proj_out.register_forward_hook(partial(note, "dec.output"))
    with torch.no_grad():
        model(features, decoder_input_ids=torch.tensor([[model.config.decoder_start_token_id]]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo")
    parser.add_argument("sentence")
    parser.add_argument("model", type=Path)
    parser.add_argument("speech", type=Path)
    args = parser.parse_args()

    model = WhisperForConditionalGeneration.from_pretrained(args.repo)
    processor = WhisperProcessor.from_pretrained(args.repo)
    with args.model.open("wb") as out:
        write_model(out, model, processor)
    heard = processor(speak(args.sentence, args.speech), sampling_rate=RATE, return_tensors="pt")
    print(json.dumps(maxima(model, heard.input_features)))


if __name__ == "__main__":
    main()
