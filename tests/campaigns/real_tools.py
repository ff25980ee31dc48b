"""Offer each tool definition of the Berkeley Function Calling Leaderboard, loose and strict.

pip download --no-deps bfcl-eval && python -m tests.campaigns.real_tools bfcl_eval-*.whl
"""

import json
import re
import sys
import zipfile
from collections import Counter

from mistral_triton.errors import RequestError
from tests.support.models import prepare
from tests.support.requests import chat


def definitions(wheel):
    for name in wheel.namelist():
        if re.search(r"/data/(multi_turn_func_doc/|BFCL_)[^/]*\.json$", name):
            for line in wheel.read(name).splitlines():
                if line.startswith(b'{"'):
                    entry = json.loads(line)
                    yield from [entry] if "parameters" in entry else entry.get("function", ())


with zipfile.ZipFile(sys.argv[1]) as archive:
    functions = list({json.dumps(f): f for f in definitions(archive)}.values())
refusals = Counter()
for function in functions:
    for name in ("v3", "v13"):
        prepare(name, chat(tools=[{"type": "function", "function": function}]))
    try:
        prepare("v13", chat(tools=[{"type": "function", "function": {**function, "strict": True}}]))
    except RequestError as error:
        refusals[error.message.partition(": ")[2][:70]] += 1
print(f"{len(functions)} accepted; {len(functions) - refusals.total()} also as strict. The rest:")
for reason, count in refusals.most_common():
    print(f"{count:5} {reason}")
