"""A Ray Tune trial that runs the loop on Ray Train workers, or itself if one worker is enough.

Tune stops a trial by ending its process, which would leave the workers holding their GPUs. So the
workers wait after each validation, and are told whether to go on. After a trial they wait for the next,
which saves starting them again.
"""

import gc
import re
import threading
import traceback
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray import tune

from lrta.errors import InputError, describe_storage_error
from pipelines.training.job import TrialFailure, TrialSpec
from pipelines.training.mailbox import FINISHED
from pipelines.training.workers import run_in_process, run_on_rank_zero, run_on_workers

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|MemoryError", re.IGNORECASE)

Send = Callable[[dict[str, Any]], Any]


class TrialRunner(tune.Trainable):
    _last: dict[str, Any]  # The workers' last message, which tells what they wait for.

    def setup(self, config: dict[str, Any], trials: dict[str, TrialSpec], mailbox: Any) -> None:  # type: ignore[override]
        self._trials, self._mailbox = trials, mailbox
        self._start(config["trial"])

    def step(self) -> dict[str, Any]:
        if "validation" in self._last:
            self._answer(True)
        message = self._receive()
        if "lost" in message:  # Tune then starts the trial again, in a new process.
            raise RuntimeError(message["lost"])
        if "step" not in message:
            return dict(message)
        # The scheduler reads the two top-level keys; Tune adds its own beside them.
        return {"curves": message} | {key: message[key] for key in ("validation", "score") if key in message}

    def cleanup(self) -> None:
        if self._frees_workers():
            self._answer(None)
            self._thread.join()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._frees_workers():
            self._answer(new_config["trial"])
        else:
            self._thread.join()
            self._start(new_config["trial"])
        return True

    def _start(self, name: str) -> None:
        self._last, self._channel = {}, uuid.uuid4().hex
        send = partial(_send, self._mailbox, self._channel)
        self._thread = threading.Thread(target=_train, args=(self._trials, name, send), daemon=True)
        self._thread.start()

    def _frees_workers(self) -> bool:
        """Stop a trial that waits to go on. False if the workers have failed, or are in the middle of steps."""
        if "validation" in self._last:
            self._answer(False)
            self._receive()
        return self._last == FINISHED

    def _receive(self) -> dict[str, Any]:
        self._last = ray.get(self._mailbox.receive.remote(self._channel))
        return self._last

    def _answer(self, answer: bool | str | None) -> None:
        self._last = {}
        self._mailbox.answer.remote(self._channel, answer)


def _send(mailbox: Any, channel: str, message: dict[str, Any]) -> Any:
    return ray.get(mailbox.send.remote(channel, message))


def _train(trials: dict[str, TrialSpec], first: str, send: Send) -> None:
    """The trial reads only the first ending: a worker's account of its own fault comes before this one."""
    job, work = trials[first].job, partial(_work, trials, first, send)
    try:
        if job.compute.workers == 1:
            run_in_process(work, job.device)
        else:
            run_on_workers(work, job.compute.workers, job.device, job.stage)
    except Exception:
        send({"lost": traceback.format_exc()})


def _work(trials: dict[str, TrialSpec], name: str | None, send: Send) -> None:
    while name:
        _run_trial(trials[name], send)
        name = run_on_rank_zero(partial(send, FINISHED))


def _run_trial(trial: TrialSpec, send: Send) -> None:
    send({"started": True})
    gc.collect()  # The last trial's model.
    loop = None
    try:
        from pipelines.training.loop import TrainingLoop  # Only workers pay for importing torch and DeepSpeed.

        loop = TrainingLoop(trial)
        loop.run(send)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # They hold the step's tensors, and sending needs memory too.
        if ending := _ending(error):
            send(ending)
        raise
    finally:
        if loop:
            loop.engine.deepspeed_engine.destroy()  # Its hooks would keep the model in memory during the next trial.


def _ending(error: Exception) -> dict[str, Any] | None:
    """How a fault ends the trial. With none, as when another worker has died, the trial is tried again."""
    if fault := describe_storage_error(error):
        return {"storage_fault": fault}
    if isinstance(error, InputError):
        return {"input_fault": str(getattr(error, "cause", error))}
    if isinstance(error, FloatingPointError):
        return {"done": True, "failure": TrialFailure(str(error), traceback.format_exc(), can_resume=False)}
    if _OUT_OF_MEMORY.search(repr(error)):
        cause = "it ran out of memory; lower compute.micro_batch"
        return {"done": True, "failure": TrialFailure(cause, traceback.format_exc(), can_resume=True)}
    return None
