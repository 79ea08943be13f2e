"""The CheXbert labeller. Its published package uses APIs that transformers 5 removed, so this loads the checkpoint."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn
from transformers import AutoTokenizer, BertConfig, BertModel, PreTrainedTokenizerBase

from lrta.evaluation.clinical_metrics import compute_macro_f1, compute_micro_metrics
from lrta.evaluation.metric import Metrics
from lrta.models.pretrained import filter_by_prefix, load_state_dict_strict, read_checkpoint
from lrta.utils import split_into_chunks

# Indices into the 14 heads: cardiomegaly, edema, consolidation, atelectasis and pleural effusion.
_FIVE_LABEL_INDICES = [1, 4, 5, 7, 9]
_HEAD_CLASS_COUNTS = [4] * 13 + [2]
_POSITIVE = 1
_UNCERTAIN = 3
_ATTENTION_HEAD_SIZE = 64
_BATCH_SIZE = 32


class CheXbert(nn.Module):
    def __init__(self, config: BertConfig, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__()
        self.bert = BertModel(config)
        self.linear_heads = nn.ModuleList(nn.Linear(config.hidden_size, count) for count in _HEAD_CLASS_COUNTS)
        self._tokenizer = tokenizer
        self._label_cache: dict[str, list[bool]] = {}

    @classmethod
    def load(cls, checkpoint: Path, tokenizer_path: str) -> Self:
        weights = filter_by_prefix("module.", read_checkpoint(checkpoint)["model_state_dict"])
        weights.pop("bert.embeddings.position_ids", None)
        intermediate_size, hidden_size = weights["bert.encoder.layer.0.intermediate.dense.weight"].shape
        config = BertConfig(
            vocab_size=len(weights["bert.embeddings.word_embeddings.weight"]),
            hidden_size=hidden_size,
            intermediate_size=intermediate_size,
            num_attention_heads=hidden_size // _ATTENTION_HEAD_SIZE,
            num_hidden_layers=sum(name.endswith("intermediate.dense.weight") for name in weights),
        )
        model = cls(config, AutoTokenizer.from_pretrained(tokenizer_path))
        load_state_dict_strict(model, weights, checkpoint)
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    @torch.inference_mode()
    def predict_labels(self, texts: list[str]) -> np.ndarray:
        """Return (texts, 14): True where a label is positive or uncertain."""
        for batch in split_into_chunks(sorted(set(texts) - set(self._label_cache), key=len), _BATCH_SIZE):
            tokens = self._tokenizer(list(batch), padding=True, truncation=True, max_length=512, return_tensors="pt")
            cls_states = self.bert(**tokens.to(self.bert.device)).last_hidden_state[:, 0]
            classes = torch.stack([head(cls_states).argmax(dim=1) for head in self.linear_heads], dim=1)
            is_present = (classes == _POSITIVE) | (classes == _UNCERTAIN)
            self._label_cache.update(zip(batch, is_present.tolist(), strict=True))
        return np.array([self._label_cache[text] for text in texts])

    def compute_metrics(self, predictions: list[str], references: list[str]) -> Metrics:
        predicted_labels = self.predict_labels(predictions)
        reference_labels = self.predict_labels(references)
        label_subsets = {
            14: (predicted_labels, reference_labels),
            5: (predicted_labels[:, _FIVE_LABEL_INDICES], reference_labels[:, _FIVE_LABEL_INDICES]),
        }
        metrics: Metrics = {}
        for label_count, (predicted_subset, reference_subset) in label_subsets.items():
            for name, metric in compute_micro_metrics(predicted_subset, reference_subset).items():
                metrics[f"chexbert_micro_{name}_{label_count}"] = metric
            metrics[f"chexbert_macro_f1_{label_count}"] = compute_macro_f1(predicted_subset, reference_subset)
        return metrics
