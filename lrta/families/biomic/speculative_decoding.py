"""Speculative decoding for BART over a token tree, so that one forward pass covers several steps.

Candidates of a view pair share their common prefixes, and each pass also computes logits for the n-gram
proposer's draft tokens. A row only reads the logits of the tokens that it selected, so speculation changes
the speed and not the text.
"""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from lrta.families.biomic.model import BiomicModel, EncoderOutput
from lrta.families.biomic.tokenizer import START

# The fixed cost of a forward pass, which reads all the weights, in units of the cost of one token.
_PASS_OVERHEAD_TOKENS = {"cpu": 5, "cuda": 512}
_MAX_DRAFT_TOKENS = 16
_CACHE_GROWTH_SLOTS = 128


@dataclass(eq=False)
class _TokenTreeNode:
    pair: int
    tokens: list[int]  # The path from START to this node.
    slots: list[int]  # Each token's index in the pair's KV cache.
    children: dict[int, "_TokenTreeNode"] = field(default_factory=dict)
    logits: Tensor | None = None


class SpeculativeBartDecoder:
    def __init__(self, model: BiomicModel, encoded: EncoderOutput, pairs: list[int], max_tokens: int) -> None:
        """`pairs` holds each row's index into `encoded`."""
        self._model = model
        self._decoder = model.bart.model.decoder
        self._max_tokens = max_tokens
        self._pairs = sorted(set(pairs))
        self._slot_counts = dict.fromkeys(self._pairs, 1)
        roots = {pair: _TokenTreeNode(pair, [START], [0]) for pair in self._pairs}
        self._current_nodes = {row: roots[pair] for row, pair in enumerate(pairs)}
        self._returned_rows: list[int] = []
        states = encoded.states[self._pairs]
        self._encoded_mask = encoded.mask[self._pairs][:, None, None]
        # For each layer, keys and values of shape (pairs, heads, slots, head_dim).
        self._cross_attention_cache = [
            [
                _split_heads(layer.encoder_attn, tensor).transpose(1, 2)
                for tensor in _project_keys_and_values(layer.encoder_attn, states)
            ]
            for layer in self._decoder.layers
        ]
        self._kv_cache = [[tensor[:, :, :0] for tensor in tensors] for tensors in self._cross_attention_cache]

    def advance(self, selected_tokens: dict[int, int]) -> tuple[list[int], Tensor]:
        for row in self._returned_rows:
            node = self._current_nodes.pop(row)
            if row in selected_tokens:
                self._current_nodes[row] = self._get_or_create_child(node, selected_tokens[row])
        if not self._current_nodes:
            return [], torch.empty(0)
        if all(node.logits is None for node in self._current_nodes.values()):
            self._compute_logits(self._add_draft_nodes(list(dict.fromkeys(self._current_nodes.values()))))
        ready = {row: node.logits for row, node in self._current_nodes.items() if node.logits is not None}
        self._returned_rows = list(ready)
        return self._returned_rows, torch.stack(list(ready.values()))

    def _get_or_create_child(self, node: _TokenTreeNode, token: int) -> _TokenTreeNode:
        if token not in node.children:
            node.children[token] = _TokenTreeNode(
                node.pair, [*node.tokens, token], [*node.slots, self._slot_counts[node.pair]]
            )
            self._slot_counts[node.pair] += 1
        return node.children[token]

    def _add_draft_nodes(self, required_nodes: list[_TokenTreeNode]) -> list[_TokenTreeNode]:
        """The more nodes share a pass's fixed cost, the more probable a draft token must be to save time."""
        min_probability = 1 / (1 + _PASS_OVERHEAD_TOKENS.get(self._encoded_mask.device.type, 0) / len(required_nodes))
        nodes = list(required_nodes)
        for node in required_nodes:
            max_draft_tokens = min(self._max_tokens - len(node.tokens), _MAX_DRAFT_TOKENS)
            draft_tokens = self._model.ngram_proposer.propose_tokens(node.tokens, min_probability)
            for token in islice(draft_tokens, max_draft_tokens):
                node = self._get_or_create_child(node, token)
                nodes.append(node)
        return nodes

    def _compute_logits(self, nodes: list[_TokenTreeNode]) -> None:
        slot_count = self._resize_kv_cache({node.pair for node in nodes})
        rows = {pair: row for row, pair in enumerate(self._pairs)}
        counts = dict.fromkeys(self._pairs, 0)
        node_indices = []
        for node in nodes:
            node_indices.append(
                (rows[node.pair], counts[node.pair], node.slots[-1], node.tokens[-1], len(node.tokens) - 1)
            )
            counts[node.pair] += 1
        visibility = np.zeros((len(self._pairs), 1, max(counts.values()), slot_count), bool)
        visibility[..., 0] = True  # A padding query must attend to at least one slot.
        for node, (row, column, *_) in zip(nodes, node_indices, strict=True):
            visibility[row, 0, column, node.slots] = True
        decoder = self._decoder
        device = self._encoded_mask.device
        pairs, columns, slots, tokens, positions = torch.tensor(node_indices, device=device).T
        mask = torch.from_numpy(visibility).to(device)

        def attend(attention: Any, states: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor) -> Tensor:
            """states: (nodes, hidden_size). The nodes are padded to one row per pair only for the attention."""
            packed = _split_heads(attention, attention.q_proj(states))
            queries = packed.new_zeros(len(mask), mask.shape[2], *packed.shape[1:]).index_put_((pairs, columns), packed)
            attended = scaled_dot_product_attention(queries.transpose(1, 2), keys, values, attention_mask)
            update: Tensor = attention.out_proj(attended[pairs, :, columns].flatten(1))
            return update

        position_embeddings = decoder.embed_positions.weight[positions + decoder.embed_positions.offset]
        states = decoder.layernorm_embedding(decoder.embed_tokens(tokens) + position_embeddings)
        for layer, layer_cache, cross_attention_cache in zip(
            decoder.layers, self._kv_cache, self._cross_attention_cache, strict=True
        ):
            for cache, tensor in zip(layer_cache, _project_keys_and_values(layer.self_attn, states), strict=True):
                cache[pairs, :, slots] = _split_heads(layer.self_attn, tensor)
            keys, values = (cache[:, :, :slot_count] for cache in layer_cache)
            states = layer.self_attn_layer_norm(states + attend(layer.self_attn, states, keys, values, mask))
            keys, values = cross_attention_cache
            update = attend(layer.encoder_attn, states, keys, values, self._encoded_mask)
            states = layer.encoder_attn_layer_norm(states + update)
            states = layer.final_layer_norm(states + layer.fc2(layer.activation_fn(layer.fc1(states))))
        for node, logits in zip(nodes, self._model.bart.lm_head(states).cpu(), strict=True):
            node.logits = logits

    def _resize_kv_cache(self, active_pairs: set[int]) -> int:
        """Evict finished pairs once they are a quarter of the cache, grow it if needed, and return the slots in use."""
        if len(active_pairs) <= 0.75 * len(self._pairs):
            rows = [row for row, pair in enumerate(self._pairs) if pair in active_pairs]
            self._pairs = sorted(active_pairs)
            self._encoded_mask = self._encoded_mask[rows]
            self._cross_attention_cache = [
                [tensor[rows] for tensor in tensors] for tensors in self._cross_attention_cache
            ]
            self._kv_cache = [[tensor[rows] for tensor in tensors] for tensors in self._kv_cache]
        slot_count = max(self._slot_counts[pair] for pair in active_pairs)
        if (missing_slot_count := slot_count - self._kv_cache[0][0].shape[2]) > 0:
            padding = (0, 0, 0, missing_slot_count + _CACHE_GROWTH_SLOTS)
            self._kv_cache = [[pad(tensor, padding) for tensor in tensors] for tensors in self._kv_cache]
        return slot_count


def _project_keys_and_values(attention: Any, states: Tensor) -> tuple[Tensor, Tensor]:
    return attention.k_proj(states), attention.v_proj(states)


def _split_heads(attention: Any, states: Tensor) -> Tensor:
    split: Tensor = states.unflatten(-1, (attention.num_heads, -1))
    return split
