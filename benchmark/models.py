"""Tokenizer-only model folders: the real 131k Tekken in each format, and both SentencePieces.

The control tokens of v11 and later are added here, so their ids are not those of Mistral's files.
"""

import json
from importlib.resources import files
from pathlib import Path

from mistral_common.tokens.tokenizers.base import SpecialTokens
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

_DATA = files("mistral_common") / "data"
_SENTENCEPIECE = {
    3: "mistral_instruct_tokenizer_240323.model.v3",
    7: "mistral_instruct_tokenizer_241114.model.v7",
}
_CONTROLS_SINCE = {
    11: ["[ARGS]", "[CALL_ID]"],
    13: ["[THINK]", "[/THINK]"],
    15: ["[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"],
}
# vLLM wants an architecture even though it loads no weights.
_CONFIG = {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "vocab_size": 131_072}


def version_of(name: str) -> int:
    return int(name.partition("-")[0][1:])


def write_model(root: Path, name: str, context: int) -> Path:
    """`name` is a format such as "v13" or "v3-sentencepiece"."""
    folder, version = root / name, version_of(name)
    folder.mkdir(parents=True, exist_ok=True)
    config = {**_CONFIG, "max_position_embeddings": context, "sliding_window": None}
    (folder / "config.json").write_text(json.dumps(config))
    if name.endswith("sentencepiece"):
        model = (_DATA / _SENTENCEPIECE[version]).read_bytes()
        (folder / f"tokenizer.model.v{version}").write_bytes(model)
        return folder
    tekken = json.loads((_DATA / "tekken_240718.json").read_bytes())
    tekken["config"]["version"] = f"v{version}"
    if version > 3:
        names = [SpecialTokens(c["token_str"]).value for c in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += [n for since, new in _CONTROLS_SINCE.items() if since <= version for n in new]
        tekken["special_tokens"] = [
            {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
        ]
    if version >= 15:
        effort = {"type": "enum", "default": "none", "values": ["none", "high"]}
        tekken["model_settings_builder"] = {"reasoning_effort": effort}
    (folder / "tekken.json").write_text(json.dumps(tekken))
    return folder
