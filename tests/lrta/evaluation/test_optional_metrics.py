import os

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from lrta import InputError
from lrta.evaluation import optional_metrics
from lrta.evaluation.chexbert import CheXbert
from lrta.evaluation.metric import compute_values
from lrta.evaluation.optional_metrics import OptionalMetrics

REFERENCES = ["The heart is large.", "The lungs are clear."]


def compute_scores(name, predictions):
    metrics = OptionalMetrics(name)
    return compute_values(metrics.compute_metrics(predictions, REFERENCES)), metrics.not_computed.get(name)


def test_meteor_similar_texts_scores_between_bounds(program):
    program("java")
    assert 0.2 < compute_scores("meteor", ["The heart is big.", "The lung is clear."])[0]["meteor"] < 1


def test_bertscore_exact_and_empty_predictions_is_rescaled():
    computed, reason = compute_scores("bertscore", [REFERENCES[0], ""])
    if reason and not os.environ.get("CI"):
        pytest.skip(reason)
    # The first prediction is exact, and the second scores about the rescaling baseline.
    assert 0.3 < computed["bertscore"] < 0.6


def test_embedding_average_known_vectors_equals_mean_cosine(tmp_path, monkeypatch):
    (tmp_path / "glove.txt").write_text("heart 1 0\nlungs 0 1\nlarge 1 0\n")
    monkeypatch.setenv("LRTA_GLOVE", str(tmp_path / "glove.txt"))
    assert compute_scores("embedding_average", ["Heart, lungs.", ""])[0] == {
        "embedding_average": pytest.approx(0.5**0.5 / 2)
    }


@pytest.mark.parametrize(
    ("name", "expected_hint"),
    [("meteor", "Install a JRE"), ("embedding_average", "Set LRTA_GLOVE"), ("chexbert", "lrta download metrics")],
)
def test_optional_metrics_missing_dependency_reports_installation_hint(name, expected_hint, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(optional_metrics, "CHEXBERT_FILE", ("nobody/nothing", "chexbert.pth"))
    computed, reason = compute_scores(name, REFERENCES)
    assert computed == {}
    assert expected_hint in reason


def test_optional_metrics_failing_metric_is_recorded_without_raising(tmp_path, monkeypatch):
    (tmp_path / "glove.txt").write_text("heart one two\n")
    monkeypatch.setenv("LRTA_GLOVE", str(tmp_path / "glove.txt"))
    assert compute_scores("embedding_average", REFERENCES) == (
        {},
        "It failed with ValueError. Check its installation and weights.",
    )


def test_drop_failed_after_later_failure_removes_earlier_scores(tmp_path, monkeypatch):
    (tmp_path / "glove.txt").write_text("heart 1 0\nlungs 0 1\nnormal not numbers\n")
    monkeypatch.setenv("LRTA_GLOVE", str(tmp_path / "glove.txt"))
    metrics = OptionalMetrics("embedding_average")
    first_metrics = metrics.compute_metrics(REFERENCES, REFERENCES) | {"bleu_4": 1.0}
    assert set(metrics.drop_failed(first_metrics)) == {"embedding_average", "bleu_4"}
    metrics.compute_metrics(["Normal.", "Normal."], REFERENCES)
    assert set(metrics.drop_failed(first_metrics)) == {"bleu_4"}


def test_optional_metrics_misspelled_name_raises_input_error():
    with pytest.raises(InputError, match="Did you mean meteor"):
        OptionalMetrics("meteo")


def test_chexbert_random_checkpoint_in_published_format_predicts_expected_labels(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "heart", "lungs"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    config = BertConfig(vocab_size=7, hidden_size=64, num_attention_heads=1, num_hidden_layers=2, intermediate_size=8)
    weights = BertModel(config).state_dict(prefix="module.bert.")
    weights["module.bert.embeddings.position_ids"] = torch.arange(512)[None]
    # Each head always predicts one class, cycling through blank, positive, negative and uncertain.
    for head, class_count in enumerate([4] * 13 + [2]):
        weights[f"module.linear_heads.{head}.weight"] = torch.zeros(class_count, 64)
        weights[f"module.linear_heads.{head}.bias"] = torch.eye(class_count)[head % 4]
    torch.save({"model_state_dict": weights}, tmp_path / "chexbert.pth")

    chexbert = CheXbert.load(tmp_path / "chexbert.pth", str(tmp_path))
    assert chexbert.predict_labels(["heart " * 600, ""]).tolist() == [[False, True] * 7] * 2
    computed = compute_values(chexbert.compute_metrics(REFERENCES, REFERENCES))
    assert [computed[f"chexbert_{key}"] for key in ("micro_f1_14", "macro_f1_14", "macro_f1_5")] == [1, 1, 1]

    # VisualCheXbert has the same names, with one logit for each head.
    torch.save({"model_state_dict": weights | {"module.linear_heads.0.weight": torch.zeros(1, 64)}}, tmp_path / "v.pth")
    with pytest.raises(InputError, match="size mismatch"):
        CheXbert.load(tmp_path / "v.pth", str(tmp_path))
