"""The two families' tasks, truncated to a few batches. Their validation reports each epoch's duration."""

from itertools import pairwise

from timing import ON_GPU, get_synchronized_time

from lrta.families.biomic.task import BiomicTask
from lrta.families.maira.task import MairaTask

BATCH = 16


class TimingMixin:
    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.training[self.steps * BATCH :], self.loss_term_counts[self.steps * BATCH :]

    def build_model(self, extract_features):
        self._timestamps = []
        return super().build_model(extract_features)

    def start_timer(self):
        self._timestamps = self._timestamps or [get_synchronized_time()]

    def loss(self, model, features, rows):
        self.start_timer()
        return super().loss(model, features, rows)

    def on_step_end(self, model=None, progress=None):
        self._timestamps.append(get_synchronized_time())

    def get_epoch_seconds(self):
        return [end - start for start, end in pairwise(self._timestamps[:: self.steps])]

    def predict(self, model, features, indications):
        return list(indications)

    def score(self, model, predictions):
        return {"score": 0} | {f"epoch_{index}": seconds for index, seconds in enumerate(self.get_epoch_seconds())}


class TimedBiomicTask(TimingMixin, BiomicTask):
    steps, rounds = (24, 3) if ON_GPU else (6, 3)


class TimedMairaTask(TimingMixin, MairaTask):
    steps, rounds = (12, 3) if ON_GPU else (2, 2)

    def check_context_length(self, image_token_count):
        """The model has been trained with these prompts."""
