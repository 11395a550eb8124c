"""The real model that the cluster tests deploy. Run this module to download it."""

from pathlib import Path

from huggingface_hub import hf_hub_download

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]


def folder(*, download=False):
    paths = [hf_hub_download(REPO, name, local_files_only=not download) for name in FILES]
    return str(Path(paths[0]).parent)


if __name__ == "__main__":
    folder(download=True)
