"""From image features and tags to text. The peers generate as many tokens as lrta does, without constraints."""

import tempfile
from functools import partial

import plain
import torch
from inputs import LRTA_RUN, MAIRA_RUN, get_image_paths, read_split
from timing import DEVICE, ON_GPU, compare_with_peers

from lrta import Reporter
from lrta.families.biomic import constrained_decoding
from lrta.families.biomic.model import BiomicModel
from lrta.families.biomic.tokenizer import PAD, START
from lrta.families.maira import decoding
from lrta.families.maira.model import MairaModel
from lrta.inference.sampling import SampleRequest
from lrta.models.vision.features import ViewPairFeatures

BATCH = 16
GREEDY = [SampleRequest(pair, None) for pair in range(BATCH)]


def load_generator(run, count):
    """Return the generator, and a function for a round's features and tags.

    These are validation studies, so the n-gram table was not counted on them.
    """
    reporter = Reporter.load(run)
    pixels = [reporter.read_study(get_image_paths(study)) for study in read_split("validation")[: count + 8]]
    studies = [features.unbatch()[0] for features in reporter.encode(pixels) if isinstance(features, ViewPairFeatures)]
    tagger = reporter.generator.tagger
    tags = [tagger.select_tags(tagger.predict_probabilities(study)) if tagger else [] for study in studies]

    def get_batch(batch_size, round_index):
        rows = slice(batch_size * round_index, batch_size * (round_index + 1))
        return ViewPairFeatures.join(studies[rows]), tags[rows]

    return reporter.generator, get_batch


def convert_to_ctranslate2(model):
    """Convert the model's BART to CTranslate2, in int8."""
    import ctranslate2
    from ctranslate2.converters.transformers import BartLoader

    model.bart.config.normalize_before = False
    spec = BartLoader().get_model_spec(model.bart)
    tokens = model.vocabulary.tokens
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.unk_token = tokens[PAD]
    spec.config.decoder_start_token = tokens[START]
    spec.validate()
    spec.optimize(quantization="int8")
    with tempfile.TemporaryDirectory() as directory:
        spec.save(directory)
        return ctranslate2.Translator(directory, compute_type="int8", intra_threads=torch.get_num_threads())


def benchmark_lrta(batch_count=3):
    generator, get_batch = load_generator(LRTA_RUN, batch_count * BATCH)
    model = generator.model
    config = generator.config
    unpacked = plain.load_model(LRTA_RUN)
    translator = None if ON_GPU else convert_to_ctranslate2(BiomicModel.load(LRTA_RUN / "model/writer"))
    rows = (
        constrained_decoding.generate_sequences(model, *get_batch(BATCH, round_index), GREEDY, config)
        for round_index in range(batch_count)
    )
    lengths = [len(row.tokens) for batch in rows for row, _ in batch]

    def run_lrta(batch_size, round_index):
        constrained_decoding.generate_candidates(
            model, *get_batch(batch_size, round_index), GREEDY[:batch_size], config
        )

    def run_hf_generate(batch_size, round_index):
        # `generate` keeps finished rows until the last has ended.
        max_length = max(lengths[batch_size * round_index :][:batch_size])
        plain.generate(
            unpacked, *get_batch(batch_size, round_index), min_new_tokens=max_length, max_new_tokens=max_length
        )

    def run_ctranslate2(batch_size, round_index):
        batch_lengths = lengths[batch_size * round_index :][:batch_size]
        limits = {"min_decoding_length": max(batch_lengths), "max_decoding_length": max(batch_lengths)}
        inputs = [model.vocabulary.tokens[-3:]] * batch_size
        translator.translate_batch(
            inputs, beam_size=1, callback=lambda result: result.step + 1 >= batch_lengths[result.batch_id], **limits
        )

    def run_eight_candidates(round_index):
        constrained_decoding.generate_candidates(
            model, *get_batch(1, round_index), [GREEDY[0], *(SampleRequest(0, seed) for seed in range(7))], config
        )

    print(f"* A report has {sum(lengths) / len(lengths):.0f} tokens on average.")
    peer_functions = {"generate": run_hf_generate} | ({"CTranslate2 in int8": run_ctranslate2} if translator else {})
    for function in peer_functions.values():
        function(1, 0)
    for batch_size, rounds in [(1, 16), (BATCH, batch_count)]:
        peers = {name: partial(function, batch_size) for name, function in peer_functions.items()}
        compare_with_peers(f"LRTA, decoding {batch_size} report(s)", partial(run_lrta, batch_size), peers, rounds)
    compare_with_peers("LRTA, one candidate", partial(run_lrta, 1), {"eight": run_eight_candidates}, 16)


def benchmark_maira(batch_count=3 if ON_GPU else 1):
    """Here the peer stops at its own end-of-sequence token."""
    generator, get_batch = load_generator(MAIRA_RUN, batch_count * BATCH)
    unpacked = MairaModel.load(MAIRA_RUN / "model/writer", plain.BEST_PRECISION).to(DEVICE)
    stop_token_ids = unpacked.chat.stop_token_ids
    max_length = generator.config.max_tokens

    def run_lrta(batch_size, round_index):
        decoding.generate_candidates(
            generator.model,
            *get_batch(batch_size, round_index),
            [""] * batch_size,
            GREEDY[:batch_size],
            generator.config,
        )

    def run_hf_generate(batch_size, round_index):
        features, tags = get_batch(batch_size, round_index)
        for section in unpacked.chat.sections:
            prompts = [
                unpacked.build_prompt(section, pair, pair_tags, "", 0)
                for pair, pair_tags in zip(features.unbatch(), tags, strict=True)
            ]
            ids, mask, images = unpacked.collate(prompts)
            stop_options = {
                "max_new_tokens": max_length,
                "eos_token_id": stop_token_ids,
                "pad_token_id": stop_token_ids[0],
            }
            unpacked.llm.generate(inputs_embeds=unpacked.embed(ids, images), attention_mask=mask.long(), **stop_options)

    for function in (run_lrta, run_hf_generate):
        function(1, BATCH - 1)
    for batch_size, rounds in [(1, 4), (BATCH, batch_count)]:
        compare_with_peers(
            f"MAIRA, decoding {batch_size} report(s)",
            partial(run_lrta, batch_size),
            {"generate": partial(run_hf_generate, batch_size)},
            rounds,
        )


with torch.inference_mode():
    benchmark_lrta()
    benchmark_maira()
