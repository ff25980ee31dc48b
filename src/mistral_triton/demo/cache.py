"""The demo's folder in the user's cache, built on first use."""

import hashlib
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from mistral_triton.errors import SetupError

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTROL_ROWS = Path(__file__).with_name("control_rows.safetensors")


def demo_checkpoint() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mistral-triton"
    folder = cache / f"demo-{hashlib.sha256(CONTROL_ROWS.read_bytes()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    if not find_spec("torch"):
        raise SetupError("The demo needs this package's [transformers] extra.")
    print(f"Building the demo model from {BASE_MODEL} (270 MB, once).", file=sys.stderr)
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache) as scratch:
        unfinished = Path(scratch, "demo")
        # In a process of its own, so that the frontend does not keep torch in memory.
        if subprocess.call([sys.executable, "-m", "mistral_triton.demo.build", unfinished]):
            raise SetupError(f"The demo model could not be built from {BASE_MODEL}.")
        if not folder.exists():
            unfinished.rename(folder)
    return folder
