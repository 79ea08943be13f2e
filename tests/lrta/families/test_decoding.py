import numpy as np
import pytest
import torch

from lrta.families.biomic import constrained_decoding
from lrta.families.biomic.constrained_decoding import FindingConstraint
from lrta.families.biomic.ngram_proposer import NgramProposer
from lrta.families.biomic.tokenizer import END, IMPRESSION, START
from lrta.families.maira import decoding
from lrta.inference.sampling import DecodingConfig, SampleRequest, decode_sequences
from lrta.models.quantization import pack_linear_layers
from lrta.text.privacy import MIN_PHRASE_PATIENTS
from lrta.text.sections import ReportSections

TAGS = [["edema"], ["edema", "nodule"]]
BOTH_SECTIONS = ("findings", "impression")


def test_greedy_decoding_matches_training_forward_pass(biomic_model, features):
    first_pair = features.unbatch()[0]
    ((constraint, _),) = constrained_decoding.generate_sequences(
        biomic_model, first_pair, [[]], [SampleRequest(0, None)], DecodingConfig(8, BOTH_SECTIONS)
    )
    logits, _ = biomic_model(first_pair, biomic_model.encode_tags([[]]), torch.tensor([constraint.tokens]))
    logits[:, : biomic_model.vocabulary.first_text_id] = logits[
        0, biomic_model.vocabulary.continuation_ids
    ] = -torch.inf
    assert logits.argmax(dim=1).tolist() == constraint.tokens


def test_sampling_depends_on_seed_and_not_on_batch(biomic_model, features):
    config = DecodingConfig(10, BOTH_SECTIONS)
    batched = constrained_decoding.generate_candidates(
        biomic_model, features, TAGS, [SampleRequest(1, None), SampleRequest(0, 5), SampleRequest(0, 6)], config
    )
    (single,) = constrained_decoding.generate_candidates(
        biomic_model, features.unbatch()[0], TAGS[:1], [SampleRequest(0, 5)], config
    )
    assert single.report == batched[1].report != batched[2].report


@pytest.mark.parametrize("error_interval", [None, 4])
def test_speculative_decoding_with_shared_prefixes_yields_same_tokens(biomic_model, features, error_interval):
    config = DecodingConfig(40, BOTH_SECTIONS)
    requests = [
        SampleRequest(0, None),
        SampleRequest(1, None),
        SampleRequest(0, 1),
        SampleRequest(0, 2),
        SampleRequest(1, 3),
    ]
    forward_calls = []
    biomic_model.bart.lm_head.register_forward_hook(lambda *_: forward_calls.append(1))
    biomic_model.ngram_proposer = NgramProposer()
    expected = [
        constrained_decoding.generate_sequences(biomic_model, features, TAGS, [request], config)[0]
        for request in requests
    ]
    scripts = [[START, *constraint.tokens] for constraint, _ in expected]
    if error_interval:
        for script in scripts:
            script[error_interval::error_interval] = [END] * len(script[error_interval::error_interval])
    biomic_model.ngram_proposer = NgramProposer.count(enumerate(scripts * MIN_PHRASE_PATIENTS))
    forward_calls.clear()

    speculative = constrained_decoding.generate_sequences(biomic_model, features, TAGS, requests, config)

    assert [constraint.tokens for constraint, _ in speculative] == [constraint.tokens for constraint, _ in expected]
    assert [log_probability for _, log_probability in speculative] == pytest.approx(
        [log_probability for _, log_probability in expected], abs=1e-5
    )
    assert error_interval or len(forward_calls) < 20


def test_pack_linear_layers_approximately_preserves_logits(biomic_model, features):
    inputs = features, biomic_model.encode_tags(TAGS), torch.randint(20, 200, (2, 9))
    expected, _ = biomic_model(*inputs)
    pack_linear_layers(biomic_model)
    assert 0 < (biomic_model(*inputs)[0] - expected).abs().max() < 0.01 * expected.std()


def test_ngram_proposer_drops_ngram_of_too_few_patients():
    proposer = NgramProposer.count(
        enumerate([[1, 2, 3]] * MIN_PHRASE_PATIENTS + [[7, 8, 9]] * (MIN_PHRASE_PATIENTS - 1))
    )
    assert (list(proposer.propose_tokens([1], 0.5)), list(proposer.propose_tokens([7], 0.01))) == ([2, 3], [])


class ScriptedDecoder:
    """A decoder that prefers the tokens of `script`, and after a forced cue token a sentence for that finding."""

    def __init__(self, tokenizer, script):
        self.vocabulary = tokenizer
        self.queue = tokenizer.encode(script)
        self.has_started = False

    def advance(self, selected_tokens):
        tokens = list(selected_tokens.values())
        if self.has_started and not tokens:
            return [], None
        self.has_started = True
        if tokens and tokens[0] == self.queue[0]:
            self.queue.pop(0)
        elif tokens and tokens[0] in self.vocabulary.cue_ids.values():
            finding = self.vocabulary.tokens[tokens[0]].removeprefix("cue ")
            self.queue[:0] = self.vocabulary.encode(ReportSections(f"Some {finding}."))[1:-2]
        elif tokens:  # The top token was masked, so the second was selected.
            del self.queue[:2]
        logits = torch.full((1, len(self.vocabulary.tokens)), -50.0)
        logits[0, self.queue[1:2]] = 0
        logits[0, self.queue[0]] = 10
        return [0], logits


def decode_script(biomic_model, script, expected_findings):
    config = DecodingConfig(200, BOTH_SECTIONS)
    constraint = FindingConstraint(biomic_model.vocabulary, frozenset(expected_findings), config)
    decode_sequences(ScriptedDecoder(biomic_model.vocabulary, script), [constraint], [None], config)
    assert (constraint.tokens.count(IMPRESSION), constraint.tokens[-1]) == (1, END)
    return constraint.report


def test_finding_constraint_states_tagged_finding_in_both_sections(biomic_model):
    report = decode_script(biomic_model, ReportSections("The bones are intact.", "Done."), ["edema", "scoliosis"])
    assert report == ReportSections("The bones are intact. Some edema. Some scoliosis.", "Done. Some edema.")


def test_finding_constraint_drops_untagged_unverifiable_and_contradicting_sentences(biomic_model):
    script = ReportSections(
        "A fracture. Bones are as before. The lungs are clear. Dark or dark bones. Some edema.", "Some edema."
    )
    assert decode_script(biomic_model, script, ["edema"]) == ReportSections("Some edema.", "Some edema.")


@pytest.mark.parametrize(
    ("text", "end_probability", "may_end"),
    [("The bones are intact.", 0.95, True), ("The bones are intact.", 0.6, False), ("", 0.95, False)],
)
def test_finding_constraint_below_min_sentences_ends_only_if_decoder_is_confident(
    biomic_model, text, end_probability, may_end
):
    tokenizer = biomic_model.vocabulary
    constraint = FindingConstraint(tokenizer, frozenset(), DecodingConfig(200, BOTH_SECTIONS, min_sentences=3))
    for token in tokenizer.encode(ReportSections(text)):
        if token >= tokenizer.first_text_id:
            constraint.add(token)
    scores = np.full(len(tokenizer.tokens), -20.0)
    scores[IMPRESSION] = np.log(end_probability)

    constraint.process_logits(scores)

    assert np.isfinite(scores[IMPRESSION]) == may_end


@pytest.mark.parametrize("model_type", ["llama", "phi3"])
def test_maira_decoding_in_padded_batch_matches_hf_generate(build_maira, features, model_type):
    model = build_maira(model_type, sections="findings")
    config = DecodingConfig(12, clean=False)
    requests = [SampleRequest(0, None), SampleRequest(1, 3), SampleRequest(1, None)]
    candidates = decoding.generate_candidates(model, features, [[], []], ["", ""], requests, config)

    ids, _, images = model.collate([model.build_prompt("findings", features.unbatch()[1], [], "", 0)])
    expected_ids = model.llm.generate(inputs_embeds=model.embed(ids, images), max_new_tokens=12)[0]
    assert candidates[2].report.findings == " ".join(model.chat.decode(expected_ids).split())
    assert len({candidate.report for candidate in candidates}) == 3


def test_beam_search_yields_higher_log_probability_than_greedy(build_maira, features):
    model = build_maira(sections="findings")
    pack_linear_layers(model.llm)
    greedy, beam_result = (
        decoding.generate_candidates(
            model, features, [[], []], ["", ""], [SampleRequest(0, None)], DecodingConfig(24, beams=beams)
        )[0]
        for beams in (1, 6)
    )
    assert beam_result.mean_log_probability > greedy.mean_log_probability


def test_generate_candidates_appends_missing_finding_as_label(biomic_model, features):
    (candidate,) = constrained_decoding.generate_candidates(
        biomic_model, features, TAGS, [SampleRequest(1, None)], DecodingConfig(4, BOTH_SECTIONS)
    )
    assert candidate.report.findings.endswith(" Edema.")
