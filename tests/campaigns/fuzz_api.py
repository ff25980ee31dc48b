"""Schemathesis against our own OpenAPI document. It needs `pip install schemathesis`.

python -m tests.campaigns.fuzz_api
"""

import subprocess
import sys
from pathlib import Path

from tests.support.requests import OUTPUT_CASES
from tests.support.servers import replaying

with replaying("v15", OUTPUT_CASES) as server:
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--checks=not_a_server_error", "--max-examples=1000", "--seed=1"]
    status = subprocess.call([*command, *options], cwd=server.folder)
    sys.exit(status or "failed with" in server.log)
