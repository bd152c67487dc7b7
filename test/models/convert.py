"""Download a model from Hugging Face, convert it to an F32 GGUF, and print its folder."""

import argparse
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo")
    parser.add_argument("gguf", type=Path, help="left as it is if it exists")
    parser.add_argument("--converter", required=True, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("--mmproj", action="store_true", help="convert the image encoder and projector")
    args = parser.parse_args()

    folder = snapshot_download(args.repo, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"])
    if not args.gguf.exists():
        partial = args.gguf.with_suffix(".part")
        name = args.repo.rpartition("/")[2]
        options = ["--outtype", "f32", "--model-name", name, "--outfile", partial]
        if args.mmproj:
            options.append("--mmproj")
        subprocess.run([sys.executable, args.converter, folder, *options], check=True, stdout=sys.stderr)
        partial.replace(args.gguf)
    print(folder)


if __name__ == "__main__":
    main()
