import json

from lrta.families.biomic.builder import build_biomic_model
from lrta.families.biomic.tokenizer import ReportTokenizer
from lrta.families.maira.prompts import train_chat_tokenizer
from lrta.models.vision.features import FeatureDims
from lrta.text.bpe import list_shared_words, train_tokenizer
from lrta.text.sections import ReportSections
from pipelines.recipes import load_recipe

COMMON = "The heart is small and the lungs are dark."
# One patient has five studies. Their last sentence has common words in an order that nobody else's reports have.
PRIVATE = "Seen by Zyxwquist. The lungs are small and the heart is dark."
REPORTS = [(f"patient {index}", ReportSections(COMMON)) for index in range(6)] + [("one", ReportSections(PRIVATE))] * 5


def test_saved_model_text_of_one_patient_is_excluded(tmp_path):
    model = build_biomic_model(load_recipe("demo").writer, REPORTS, ["edema"], FeatureDims(4, 4, 4, 4))
    model.save(tmp_path)

    assert not [path.name for path in tmp_path.rglob("*.json") if "yxw" in path.read_text()]
    rows = json.loads((tmp_path / "phrases.json").read_text())
    phrases = {model.vocabulary.decode(row[:-1]).text.removesuffix(".") for row in rows}
    assert "The heart is small and the" in phrases
    assert all(phrase in COMMON for phrase in phrases)
    assert model.vocabulary.decode(model.vocabulary.encode(ReportSections(PRIVATE))) == ReportSections(PRIVATE)


def test_trimmed_vocabulary_token_of_one_patient_is_excluded():
    pretrained = train_tokenizer([f" {COMMON} {PRIVATE}"])
    assert "ĠZyxwquist" in pretrained.get_vocab()
    tokens = ReportTokenizer.trim(pretrained, REPORTS).tokens
    assert "Ġheart" in tokens
    assert "ĠZyxwquist" not in tokens


def test_llm_tokenizer_word_of_one_patient_is_excluded():
    tokens = train_chat_tokenizer(list_shared_words(REPORTS), "llama", 2000).get_vocab()
    assert "Ġlungs" in tokens
    assert not [token for token in tokens if "yxw" in token]
