import csv
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrta.text.labeller import FINDINGS, extract_findings, label_findings
from lrta.text.sections import ReportSections


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The heart appears moderately enlarged.", {"cardiomegaly": "present"}),
        ("The heart does not look enlarged.", {"cardiomegaly": "absent"}),
        ("Neither edema nor a fracture is shown.", {"edema": "absent", "fracture": "absent"}),
        ("No edema, but one small nodule.", {"edema": "absent", "nodule": "present"}),
        ("Pneumonia cannot be excluded here.", {"airspace disease": "uncertain"}),
        ("This shadow may be atelectasis.", {"atelectasis": "uncertain"}),
        ("No real change in the left effusion.", {"pleural effusion": "present"}),
        ("That effusion has now resolved.", {"pleural effusion": "absent"}),
        ("The catheter was removed today.", {"catheter or line": "absent"}),
        ("If a fracture is suspected, obtain rib views.", {"fracture": "absent"}),
        ("A pericardial effusion and subcutaneous emphysema.", {}),
        ("Both lungs look hyperinflated.", {"emphysema": "present"}),
    ],
)
def test_label_findings_example_text_returns_expected_statuses(text, expected):
    assert label_findings(text) == expected


@given(st.dictionaries(st.sampled_from(FINDINGS), st.booleans()))
def test_extract_findings_several_sentences_ends_negation_at_sentence_end(presence_by_finding):
    text = " ".join(
        f"There is {'' if is_present else 'no '}{name}." for name, is_present in presence_by_finding.items()
    )
    assert extract_findings(text) == {name for name, is_present in presence_by_finding.items() if is_present}


def test_extract_findings_two_sections_ends_negation_at_section_end():
    assert extract_findings(ReportSections("No edema", "cardiomegaly").text) == {"cardiomegaly"}


# Model-written and model-labelled.
LABELLED_SENTENCES = [
    ("Neither pneumothorax nor effusion, although the heart is big.", ["cardiomegaly"]),
    ("No pneumothorax; moderate right effusion; no edema.", ["pleural effusion"]),
    ("Effusion: small, left. Pneumothorax: absent.", ["pleural effusion"]),
    ("Pneumothorax - none", []),
    ("Consolidation (none), effusion (small).", ["pleural effusion"]),
    ("Pneumothorax? No. Effusion? Yes.", ["pleural effusion"]),
    ("Pleural effusion/pneumothorax: None seen.", []),
    ("Edema, effusion: not present", []),
    ("Heart: enlarged. Lungs: clear.", ["cardiomegaly"]),
    ("Heart size: not enlarged.", []),
    ("Lungs are free of nodules, masses and infiltrates.", []),
    ("The chest tube has been removed and there is a tiny apical pneumothorax.", ["pneumothorax"]),
    ("The effusion has resolved, the atelectasis persists.", ["atelectasis"]),
    ("Left effusion has cleared while the right effusion is larger.", ["pleural effusion"]),
    ("Right pneumothorax, now resolved.", []),
    ("Mild edema, and the effusions are no longer seen.", ["edema"]),
    ("Cardiomegaly is present and effusions are absent.", ["cardiomegaly"]),
    ("Cardiomegaly, no edema.", ["cardiomegaly"]),
    ("Cardiomegaly and no edema or effusion.", ["cardiomegaly"]),
    ("Without pneumothorax, the left lung shows atelectasis.", ["atelectasis"]),
    ("No rib fracture is seen, emphysema is severe.", ["emphysema"]),
    ("No change in cardiomegaly or effusions.", ["cardiomegaly", "pleural effusion"]),
    ("No significant interval change of the right pneumothorax.", ["pneumothorax"]),
    ("There has been no improvement in the pulmonary edema.", ["edema"]),
    ("The nodule was not seen on the prior study.", ["nodule"]),
    ("The nodule seen on CT is not visible here.", []),
    ("Pneumonia is unlikely.", []),
    ("I don't see a pneumothorax.", []),
    ("No findings to suggest pneumonia or edema.", []),
    ("No opacity concerning for pneumonia.", []),
    ("Lytic lesion in the left humerus.", []),
    ("Sclerotic rib lesion.", []),
    ("A spiculated mass abuts the right hilum.", ["nodule"]),
    ("No suspicious bony lesions, small lung mass.", ["nodule"]),
    ("Cavitary lesion at the left apex.", ["nodule"]),
    ("Negative for pneumothorax, positive for effusion.", ["pleural effusion"]),
    ("Absent lung markings at the apex, consistent with pneumothorax.", ["pneumothorax"]),
    ("No lung markings at the apex consistent with a pneumothorax.", ["pneumothorax"]),
    ("There is no pneumothorax after thoracentesis, with decreased effusion.", ["pleural effusion"]),
    ("No pneumothorax status post chest tube removal.", []),
    ("No pneumothorax following removal of the chest tube.", []),
    ("Endotracheal tube and nasogastric tube have been removed.", []),
    ("The PICC has been withdrawn by 2 cm.", ["catheter or line"]),
    ("ET tube in place, NG tube removed.", ["catheter or line"]),
    ("No effusion on the right, small effusion on the left.", ["pleural effusion"]),
    ("No pneumothorax or effusion in this patient with emphysema.", ["emphysema"]),
    ("The lungs are hyperinflated without consolidation.", ["emphysema"]),
    ("Lungs are not hyperinflated and show patchy opacities.", ["opacity"]),
    ("No focal consolidation, sizable effusion, or large pneumothorax is identified.", []),
    ("No consolidation, large effusion or pneumothorax, mild scoliosis.", ["scoliosis"]),
    ("There is no edema, a small effusion, or pneumothorax.", []),
    ("Resolution of pneumonia and effusion.", []),
    ("Near complete resolution of the effusion.", ["pleural effusion"]),
    ("The effusion has not resolved.", ["pleural effusion"]),
    ("Old rib fractures, no acute fracture.", ["fracture"]),
    ("Pulmonary vessels are not congested.", []),
    ("No evidence of: pneumothorax, effusion.", []),
    ("Lines and tubes: right IJ line, no pneumothorax.", ["catheter or line"]),
    ("Support devices: none. Nodules: none. Fractures: healed left sixth rib.", ["fracture"]),
    ("NO PNEUMOTHORAX, LARGE RIGHT EFFUSION.", ["pleural effusion"]),
    ("Effusion: no change.", ["pleural effusion"]),
    ("Atelectasis rather than pneumonia.", ["atelectasis"]),
    ("Not a pneumothorax but a skin fold.", []),
    ("No pneumothorax, cardiomegaly is present.", ["cardiomegaly"]),
    ("No pneumothorax, consolidation in the left lower lobe.", ["airspace disease"]),
    ("No effusion, atelectasis at both bases.", ["atelectasis"]),
    ("No pneumothorax despite the rib fractures.", ["fracture"]),
    ("Pneumothorax absent, effusion present.", ["pleural effusion"]),
    ("Effusion present pneumothorax absent", ["pleural effusion"]),
    ("Edema without effusion is noted, as is cardiomegaly.", ["edema", "cardiomegaly"]),
    ("Pneumothorax: There is no pneumothorax.", []),
    ("Pleural effusion: There is none.", []),
    ("Consolidation: Lungs are clear.", []),
    ("The lingula is collapsed, without mass effect.", ["atelectasis"]),
    ("Pulmonary vascularity appears prominent.", ["vascular congestion"]),
    ("A port overlies the left chest.", ["catheter or line"]),
]


@pytest.mark.parametrize(("text", "expected"), LABELLED_SENTENCES)
def test_extract_findings_mixed_sentence_returns_only_positive_findings(text, expected):
    assert extract_findings(text) == set(expected)


@pytest.mark.parametrize("prefix", ["", "- ", "\u2022 ", "Item: "])
@pytest.mark.parametrize("change_case", [str, str.upper, str.lower])
def test_extract_findings_one_statement_per_line_ends_negation_at_line_break(prefix, change_case):
    lines = ["No rib fracture", "Cardiomegaly", "No edema", "Atelectasis"]
    assert extract_findings(change_case("\n".join(prefix + line for line in lines))) == {"cardiomegaly", "atelectasis"}


@given(
    st.lists(st.sampled_from([text for text, _ in LABELLED_SENTENCES if text.endswith(".")]), min_size=1, max_size=6),
    st.integers(40, 100),
)
def test_label_findings_wrapped_prose_equals_unwrapped(sentences, width):
    text = " ".join(sentences)
    assert label_findings(textwrap.fill(text, width)) == label_findings(text)


def test_label_findings_hedged_diagnosis_leaves_observation_present():
    assert label_findings("A basal opacity may be atelectasis.") == {"opacity": "present", "atelectasis": "uncertain"}


def test_findings_list_has_14_entries_including_pneumothorax():
    assert (len(FINDINGS), FINDINGS[-1]) == (14, "pneumothorax")


def test_extract_findings_shared_cases_match_expected_column(shared_data):
    paths = sorted((shared_data.parent / "cases").glob("labeller-*/sentences.csv"))
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines(keepends=True))]
    assert rows
    assert [";".join(sorted(extract_findings(row["text"]))) for row in rows] == [row["expected"] for row in rows]
