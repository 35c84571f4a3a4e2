"""The environment variables that act as a process starts, or as it imports a framework.

A worker that is forked after the import is too late for these. The fork server also records those
that Python code reads, but it cannot see what native libraries read.
"""

from __future__ import annotations

import re

_AT_START = re.compile(r"PYTHON(?!PATH$)|LD_|GLIBC_|(TC|JE|MI)?MALLOC_|LANG|LC_|TZ$|HOME$")
_AT_IMPORT = re.compile(
    r"TF2?_|XLA_|JAX_|KERAS_|(PY)?TORCH|ATEN_|ONEDNN_|DNNL_|ZENDNN_|ITEX_|MKL_|G?OMP_|KMP_|GOTO_|"
    r"OPENBLAS_|BLIS_|NPY_|NUMPY_|NUMEXPR_|CUDA_|CUDNN_|CUBLAS_|NVIDIA_|NCCL_|ROC[MR]_|HIP_|HSA_|"
    r"(LIB)?TPU_|GRPC_|HDF5_|ARROW_|PROTOCOL_BUFFERS_"
)
# These are read at the first operation or later, or else change no more than the log.
_NO_MATTER = re.compile(
    r"TF_(CPU_|GPU_|FORCE_GPU_|DETERMINISTIC_OPS|CUDNN_|USE_CUDNN_|CPP_MIN_|CONFIG$|VAR_|CLI_)|"
    r"CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)$|XLA_PYTHON_CLIENT_|KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)$|"
    r"PYTHONUNBUFFERED$|PATH$|TMPDIR$|TFBENCH_"
)


def acts_at_start(name: str) -> bool:
    return bool(_AT_START.match(name)) and not _NO_MATTER.match(name)


def acts_at_import(name: str, *, was_read: bool = False) -> bool:
    """`was_read` says that Python code read it during the import."""
    return (was_read or bool(_AT_IMPORT.match(name))) and not _NO_MATTER.match(name)
