import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))  # For the benchmarks.

# The JAX tests shard over these. It must be set before JAX starts.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
