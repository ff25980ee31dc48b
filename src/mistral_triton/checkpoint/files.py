"""Find a checkpoint's folder, and read the small files in it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mistral_triton.errors import SetupError
from mistral_triton.settings import Settings, both_spellings

_SMALL_FILES = [
    "tekken.json",
    "tokenizer.model.v*",
    "config.json",
    "params.json",
    "generation_config.json",
    "SYSTEM_PROMPT.txt",
]
# Mistral publishes each model's weights twice. The first layout that a repository has is used.
_WEIGHT_LAYOUTS = ["model*.safetensors*", "consolidated*.safetensors*"]
# TensorRT-LLM builds a vision model's processor even to serve text.
_TRTLLM_FILES = ["*processor_config.json", "tokenizer*.json", "hf_quant_config.json"]
_CONTEXT_WITHOUT_CONFIG = 131_072


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    max_context: int | None = None

    @classmethod
    def locate(cls, settings: Settings, *, for_engine: bool = False) -> "Checkpoint":
        folder = Path(settings.model).expanduser()
        is_local = folder.is_dir()
        folder = folder if is_local else _download(settings.model, _SMALL_FILES)
        checkpoint = cls(folder.resolve(), settings.max_context)
        needs_weights = for_engine and settings.engine_name != "replay"
        # Asking for the tokenizer refuses another maker's model before gigabytes are fetched.
        if needs_weights and checkpoint.tokenizer_file and not is_local:
            extras = _TRTLLM_FILES if settings.engine_name == "trtllm" else []
            for layout in _WEIGHT_LAYOUTS:
                if any(_download(settings.model, [layout, *extras]).glob(layout)):
                    break
        return checkpoint

    @property
    def tokenizer_file(self) -> Path:
        for pattern in ("tekken*.json", "*.model.v[37]*"):
            if found := sorted(self.folder.glob(pattern)):
                return found[-1]
        raise SetupError(
            f"{self.folder} has no tekken.json, tokenizer.model.v3 or tokenizer.model.v7; "
            f"set {both_spellings('model')} to a Mistral checkpoint."
        )

    @property
    def text_config(self) -> dict[str, Any]:
        config = self.read_json("config.json") or self.read_json("params.json")
        return config.get("text_config") or config

    @property
    def context_length(self) -> int:
        return (
            self.max_context
            or self.text_config.get("max_position_embeddings")
            or self.text_config.get("max_seq_len")
            or _CONTEXT_WITHOUT_CONFIG
        )

    def read_json(self, name: str) -> dict[str, Any]:
        """A missing file is an empty one."""
        path = self.folder / name
        if not path.exists():
            return {}
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        except ValueError as error:
            raise SetupError(f"{path} is not a JSON object: {error}.") from None


def _download(name: str, patterns: list[str]) -> Path:
    problem = f"{both_spellings('model')} is {name!r}, which is not a folder"
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise SetupError(f"{problem} or a Hugging Face model name.")
    # Imported here, because it costs memory in every process that serves from a folder.
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise SetupError(f"{problem} and could not be downloaded: {reason}") from None
