"""The metrics that need Java or weights. One that cannot run is reported as not computed, and nothing is downloaded."""

import contextlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from lrta.environment import disable_weight_conversion
from lrta.errors import InputError, suggest_closest_match
from lrta.evaluation.metric import Metrics, build_mean_metric, divide_safely
from lrta.evaluation.text_metrics import to_coco_format
from lrta.storage.io import open_text
from lrta.text.sections import split_words

MetricFunction = Callable[[list[str], list[str]], Metrics]  # Takes the predictions and the references.

BERTSCORE_MODEL = "distilbert/distilbert-base-uncased"
CHEXBERT_FILE = "StanfordAIMI/RRG_scorers", "chexbert.pth"
_BERTSCORE_LAYER = 5
_BERTSCORE_BASELINE = 0.66620487
# The limit for `auto`: on a CPU, these metrics take minutes per thousand studies.
_MAX_AUTO_STUDY_COUNT = 1000
_RADEVAL_PREFIX = "radeval:"
_RADGRAPH = f"{_RADEVAL_PREFIX}radgraph"
_DOWNLOAD_HINT = "Run `lrta download metrics`."


class MetricUnavailableError(Exception):
    """A dependency is missing. The message says how to install it."""


class OptionalMetrics:
    def __init__(self, names: str = "none", study_count: int = 0) -> None:
        """`names` is auto, all, none, or a comma-separated list of metric names."""
        requested = [name.strip().lower() for name in names.split(",")]
        requested = [_RADGRAPH if name == "radgraph" else name for name in requested]
        if "all" in requested or ("auto" in requested and study_count <= _MAX_AUTO_STUDY_COUNT):
            requested += _LOADERS
        self._loaders = {name: _get_loader(name) for name in requested if name not in ("auto", "all", "none")}
        self._functions: dict[str, MetricFunction] = {}
        self._metric_name_by_key: dict[str, str] = {}  # The metric that produced each score key.
        self.not_computed = {
            name: "Not asked for. Name it, or all, as the metrics." for name in _LOADERS if name not in requested
        }
        if _RADGRAPH not in requested:  # RadEval downloads weights, so it runs only when it is named.
            self.not_computed["radgraph"] = f"Run `pip install 'lrta[radeval]'`, and name {_RADGRAPH} as a metric."

    def compute_metrics(self, predictions: list[str], references: list[str]) -> Metrics:
        metrics: Metrics = {}
        for name, load_function in self._loaders.items():
            if name in self.not_computed:
                continue
            try:
                if name not in self._functions:
                    self._functions[name] = load_function()
                computed = self._functions[name](predictions, references)
                metrics |= computed
                self._metric_name_by_key |= dict.fromkeys(computed, name)
            except (MetricUnavailableError, InputError) as error:
                self.not_computed[name] = str(error)
            except Exception as error:  # A failing metric must not abort a run. Its message could quote a report.
                self.not_computed[name] = f"It failed with {type(error).__name__}. Check its installation and weights."
        return metrics

    def drop_failed(self, metrics: Metrics) -> Metrics:
        return {
            key: metric for key, metric in metrics.items() if self._metric_name_by_key.get(key) not in self.not_computed
        }


def find_cached_model(model: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(config := try_to_load_from_cache(model, "config.json"), str):
        raise MetricUnavailableError(f"{model} is not on this machine. {_DOWNLOAD_HINT}")
    return os.path.dirname(config)


def _load_meteor() -> MetricFunction:
    if not shutil.which("java"):
        raise MetricUnavailableError("It needs Java. Install a JRE, such as Debian's default-jre-headless.")
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()

    def compute_metrics(predictions: list[str], references: list[str]) -> Metrics:
        try:
            coco_references = to_coco_format([split_words(text) for text in references])
            coco_predictions = to_coco_format([split_words(text) for text in predictions])
            return {"meteor": scorer.compute_score(coco_references, coco_predictions)[0]}
        finally:
            if scorer.lock.locked():  # After an error, the scorer's destructor would deadlock on this lock.
                scorer.lock.release()

    return compute_metrics


def _load_bertscore() -> MetricFunction:
    model_directory = find_cached_model(BERTSCORE_MODEL)
    from bert_score import BERTScorer

    from lrta.models.pretrained import suppress_hf_logging

    # The library treats any path that contains "t5" as a T5 model, so the path is passed as ".".
    with suppress_hf_logging(), contextlib.chdir(model_directory):
        scorer = BERTScorer(model_type=".", num_layers=_BERTSCORE_LAYER)

    def compute_metrics(predictions: list[str], references: list[str]) -> Metrics:
        # The scorer cannot encode an empty text.
        predictions = [text.strip() or "." for text in predictions]
        references = [text.strip() or "." for text in references]
        f1 = scorer.score(predictions, references)[2].numpy()
        return {"bertscore": build_mean_metric((f1 - _BERTSCORE_BASELINE) / (1 - _BERTSCORE_BASELINE))}

    return compute_metrics


def _load_embedding_average() -> MetricFunction:
    if not (path := os.environ.get("LRTA_GLOVE")):
        raise MetricUnavailableError(
            "It needs word vectors. Set LRTA_GLOVE to glove.6B.300d.txt, from Stanford's glove.6B.zip."
        )

    def compute_metrics(predictions: list[str], references: list[str]) -> Metrics:
        predicted_words = [split_words(text) for text in predictions]
        reference_words = [split_words(text) for text in references]
        vocabulary = {word for words in predicted_words + reference_words for word in words}
        with open_text(Path(path)) as file:
            rows = (line.partition(" ") for line in file)
            vectors = {word: np.array(values.split(), float) for word, _, values in rows if word in vocabulary}
        zero_vector = 0 * next(iter(vectors.values()))

        def sum_vectors(words: list[str]) -> np.ndarray:
            return sum((vectors.get(word, zero_vector) for word in words), zero_vector)

        predicted_embeddings = np.array([sum_vectors(words) for words in predicted_words])
        reference_embeddings = np.array([sum_vectors(words) for words in reference_words])
        dot_products = (predicted_embeddings * reference_embeddings).sum(axis=1)
        norms = np.linalg.norm(predicted_embeddings, axis=1) * np.linalg.norm(reference_embeddings, axis=1)
        return {"embedding_average": build_mean_metric(divide_safely(dot_products, norms))}

    return compute_metrics


def _load_chexbert() -> MetricFunction:
    from huggingface_hub import try_to_load_from_cache

    checkpoint = os.environ.get("LRTA_CHEXBERT") or try_to_load_from_cache(*CHEXBERT_FILE)
    if not isinstance(checkpoint, str):
        raise MetricUnavailableError(f"It needs chexbert.pth. {_DOWNLOAD_HINT} Or set LRTA_CHEXBERT to the file.")
    from lrta.evaluation.chexbert import CheXbert

    # Both uncased BERTs have the same vocabulary.
    return CheXbert.load(Path(checkpoint), find_cached_model(BERTSCORE_MODEL)).compute_metrics


def _load_radeval(name: str) -> MetricFunction:
    if not find_spec("radeval"):
        raise MetricUnavailableError("It needs RadEval. Run `pip install 'lrta[radeval]'`.")
    disable_weight_conversion()
    from radeval import RadEval
    from radeval.metrics._registry import get_metric_class

    if get_metric_class(name).is_api_based:
        raise MetricUnavailableError("It would send the reports to an outside service. Run RadEval yourself for that.")
    scorer = RadEval([name], show_progress=False)

    def compute_metrics(predictions: list[str], references: list[str]) -> Metrics:
        return {f"radeval_{key}": float(value) for key, value in scorer(references, predictions).items()}

    return compute_metrics


_LOADERS: dict[str, Callable[[], MetricFunction]] = {
    "meteor": _load_meteor,
    "bertscore": _load_bertscore,
    "embedding_average": _load_embedding_average,
    "chexbert": _load_chexbert,
}


def _get_loader(name: str) -> Callable[[], MetricFunction]:
    if name.startswith(_RADEVAL_PREFIX):
        return partial(_load_radeval, name.removeprefix(_RADEVAL_PREFIX))
    if name not in _LOADERS:
        valid_names = [*_LOADERS, "all", "none", f"{_RADEVAL_PREFIX}NAME"]
        raise InputError(f"{name}: no such metric. {suggest_closest_match(name, valid_names)}")
    return _LOADERS[name]
