"""Tokenizer-only model folders: the real 131k Tekken in each format, and both SentencePieces."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path

from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from mistral_triton.checkpoint.files import Checkpoint
from mistral_triton.preprocessing.preprocessor import Preprocessor
from mistral_triton.settings import Settings

TEKKEN_FORMATS = ["v3", "v7", "v11", "v13", "v15"]
FORMATS = [*TEKKEN_FORMATS, "v3-sentencepiece", "v7-sentencepiece"]
CONTEXT = 32_768
_DATA = files("mistral_common") / "data"
_SENTENCEPIECE = {
    "v3": "mistral_instruct_tokenizer_240323.model.v3",
    "v7": "mistral_instruct_tokenizer_241114.model.v7",
}
_CONTROLS_SINCE = {
    11: ["[ARGS]", "[CALL_ID]"],
    13: ["[THINK]", "[/THINK]"],
    15: ["[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"],
}


def version_of(name):
    return int(name.partition("-")[0][1:])


@cache
def _root():
    root = tempfile.mkdtemp(prefix="test-models-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)


@cache
def model_folder(name):
    folder = _root() / name
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    version = version_of(name)
    if name.endswith("sentencepiece"):
        shutil.copy(_DATA / _SENTENCEPIECE[f"v{version}"], folder / f"tokenizer.model.v{version}")
        return folder
    tekken = json.loads((_DATA / "tekken_240718.json").read_bytes())
    tekken["config"]["version"] = f"v{version}"
    if version > 3:
        names = [control["token_str"].value for control in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += [n for since, new in _CONTROLS_SINCE.items() if since <= version for n in new]
        tekken["special_tokens"] = [
            {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
        ]
    if version >= 15:
        effort = {"type": "enum", "default": "none", "values": ["none", "high"]}
        tekken["model_settings_builder"] = {"reasoning_effort": effort}
    (folder / "tekken.json").write_text(json.dumps(tekken))
    return folder


@cache
def preprocessor(name, **settings):
    return Preprocessor(Settings(model=str(model_folder(name)), **settings))


@cache
def reference(name, mode=ValidationMode.serving):
    """mistral-common, untouched."""
    return MistralTokenizer.from_file(Checkpoint(model_folder(name)).tokenizer_file, mode)


def prepare(name, request, **settings):
    return preprocessor(name, **settings).chat(json.dumps(request).encode())


def prompt_ids(job):
    return memoryview(job.prompts[0]).cast("i").tolist()


def prompt_text(name, request):
    """Control tokens are in ⟦ ⟧, so text that spells one is told apart."""
    return preprocessor(name).vocabulary.spell(prompt_ids(prepare(name, request)), "⟦{}⟧")
