"""What `allocator=pool` sets, and the variables through which a user may choose otherwise."""

from __future__ import annotations

import re

TENSORFLOW_POOL = "TF_CPU_ALLOCATOR_USE_BFC"
GLIBC_POOL = {-1: 2**31 - 1, -2: 2**26, -3: 2**25}
"""For `mallopt`: M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD."""
VARIABLES = re.compile(rf"{TENSORFLOW_POOL}|(TC)?MALLOC_\w+|GLIBC_TUNABLES|LD_PRELOAD")
SECONDS_PER_FAULT = 2e-6
"""About what it costs to map a page and to give it back."""
