"""Environment variables that must be set before other libraries read them, and garbage collector thresholds."""

import gc
import os


def disable_telemetry() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0")


def disable_weight_conversion() -> None:
    """After loading `.bin` weights, transformers would ask a service on the Hub to convert them to safetensors."""
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"


def prepare_process() -> None:
    """Configure a process that lrta owns: a CLI command, a Ray worker or a Serve replica."""
    disable_telemetry()
    disable_weight_conversion()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.environ["USE_HUB_KERNELS"] = "NO"  # As in `load_pretrained`, for the models that metric libraries load.
    # Full collections free nothing while the large libraries are imported, and take 20% of the import time.
    gc.set_threshold(700, 10, 1000)
    # The Ray daemons that lrta starts run with a private HOME. Restore the original one in their child processes.
    if "LRTA_REAL_HOME" in os.environ:
        os.environ["HOME"] = os.environ["LRTA_REAL_HOME"]


def restore_gc_thresholds() -> None:
    """Restore Python's default thresholds. A long-running process calls this after its imports."""
    gc.set_threshold(700, 10, 10)
