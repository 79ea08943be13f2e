"""How a grid's trials ended: on disk, so that none is repeated, and in the trackers."""

from collections.abc import Sequence
from typing import Any

from lrta.evaluation.validation_metrics import SELECTION_METHOD
from lrta.storage.io import Location, atomic_write, read_json, write_json
from pipelines.console import print_status
from pipelines.run.run_directory import RunDirectory
from pipelines.tracking.records import RunRecord
from pipelines.training.job import Message, TrialFailure, TrialSpec, read_scores

RESULT, ERROR = "result.json", "error.txt"
_CURVE_POINTS = 200
_SCORES = {"tagger": "average precision of the tags", "detector": "box IoU", "dino": "probe AUC, or effective rank"}


class TrialResultStore:
    def __init__(self, run: RunDirectory, folder: Location, trials: Sequence[TrialSpec]) -> None:
        self._run, self._folder, self._trials = run, folder, trials
        self._records: dict[str, RunRecord] = {}
        self._results = {
            trial.name: read_json(trial.directory / RESULT) for trial in trials if (trial.directory / RESULT).is_file()
        }
        # A trial that failed may pass with other workers or smaller passes. So may all, if none has finished.
        compute, none_finished = run.settings.compute.model_dump(), not self.finished
        for name in self.failed:
            if none_finished or self._results[name]["compute"] != compute:
                del self._results[name]
        for trial in trials:
            if trial.name in self._results:
                self.record(trial).is_earlier = True
                self._track(trial)

    @property
    def finished(self) -> dict[str, Any]:
        results = ((trial.name, self._results.get(trial.name, {})) for trial in self._trials)
        return {name: result for name, result in results if "score" in result}

    @property
    def failed(self) -> dict[str, str]:
        return {name: result["failure"] for name, result in self._results.items() if "failure" in result}

    def get_pending_trials(self) -> list[TrialSpec]:
        return [trial for trial in self._trials if trial.name not in self._results]

    def record(self, trial: TrialSpec) -> RunRecord:
        if trial.name not in self._records:
            parameters = trial.job.grid.model_dump() | trial.settings
            self._records[trial.name] = self._run.tracker.record(
                self._folder.name, trial.job.stage, trial.name, parameters, self._run.settings
            )
        return self._records[trial.name]

    def log(self, trial: TrialSpec, curves: Sequence[Message]) -> None:
        record = self.record(trial)
        for message in curves:
            record.log(int(message["step"]), {key: message[key] for key in message.keys() - {"step", "steps"}})

    def finish(self, trial: TrialSpec, curves: list[Message]) -> None:
        stopped_early, best = curves[-1]["step"] < curves[-1]["steps"], trial.best.find_newest()
        if stopped_early:
            print_status(f"  {trial.name}: stopped early")
        assert best, "every validation is preceded by saving the best weights so far"
        every = len(curves) // _CURVE_POINTS + 1
        thinned = [message for at, message in enumerate(curves) if at % every == 0 or "score" in message]
        facts = {"stopped_early": stopped_early, "curves": thinned}
        self._end(trial, read_scores(best) | trial.settings | facts)

    def fail(self, trial: TrialSpec, failure: TrialFailure) -> None:
        print_status(f"  {trial.name}: failed: {failure.cause}")
        with atomic_write(trial.directory / ERROR) as draft:
            draft.write_text(failure.details)
        compute = trial.job.compute.model_dump()
        self._end(trial, {"failure": failure.cause, "can_resume": failure.can_resume, "compute": compute})

    def select_best_trial(self) -> TrialSpec:
        best = self._best()
        assert best
        stage, record = best.job.stage, self.record(best)
        scores = [result["score"] for result in self.finished.values()]
        if (tie_count := scores.count(max(scores))) > 1:
            print_status(
                f"{stage}: {tie_count} trials tie on the validation score, so the lowest training loss decides"
            )
        chosen_by = f"the highest best_score on validation data: {_SCORES.get(stage, SELECTION_METHOD)}"
        record.labels = {"outcome": "best", "mlflow.note.content": f"The best trial of {stage}, by {chosen_by}."}
        parent = self._run.tracker.run
        note = parent.labels.get("mlflow.note.content", "")
        parent.labels = {
            **parent.labels,
            f"best_{stage}": best.name,
            "mlflow.note.content": f"{note}- **{stage}**: {best.name} won, by {chosen_by}.\n",
        }
        self._prune()
        return best

    def _best(self) -> TrialSpec | None:
        finished = self.finished
        candidates = [trial for trial in self._trials if trial.name in finished]

        def get_rank(trial: TrialSpec) -> tuple[float, float]:
            return finished[trial.name]["score"], -finished[trial.name]["loss"]

        return max(candidates, key=get_rank, default=None)

    def _end(self, trial: TrialSpec, result: dict[str, Any]) -> None:
        write_json(trial.directory / RESULT, result)
        self._results[trial.name] = result
        self._track(trial)
        self._prune()

    def _track(self, trial: TrialSpec) -> None:
        result, record = self._results[trial.name], self.record(trial)
        if "failure" in result:
            record.labels, record.status = {"outcome": f"failed: {result['failure']}"}, "FAILED"
            return
        self.log(trial, result["curves"])
        record.results = {"best_score": result["score"]}
        record.labels = {"outcome": "stopped early" if result["stopped_early"] else "finished"}
        record.status = "FINISHED"

    def _prune(self) -> None:
        """Of the trials that have ended for good, only the best one's weights stay."""
        best = self._best()
        for trial in self._trials:
            if trial.name in self._results and not self._results[trial.name].get("can_resume"):
                trial.checkpoints.remove()
                if trial is not best:
                    trial.best.remove()
