"""The long soak: `python -m tests.campaigns.soak [REQUESTS]`."""

import sys

from tests.support.soak import soak

kinds, megabytes = soak(int(sys.argv[1]) if sys.argv[1:] else 20_000, rounds=10)
print(f"No text lost or crossed, and no state left: {dict(kinds)}")
print(f"Megabytes after each tenth: {megabytes}")
assert megabytes[-1] < 1.05 * megabytes[4], "memory is not level"
