import pytest

from lrta.inference.openai_client import ChatClient, ChatCompletionError
from lrta.inference.zero_shot import request_zero_shot_report
from lrta.text.sections import ReportSections

FINDINGS = "The lungs are clear. The heart is mildly enlarged."
IMPRESSION = "Mild cardiomegaly."
REPORT = f"FINDINGS: {FINDINGS}\n\nIMPRESSION: {IMPRESSION}"
REFUSALS = [
    "I'm sorry, I can't",
    "I\u2019m sorry, but I can\u2019t help with that.",
    "Interpretation of medical images is not supported.",
    "That request falls outside what this service does.",
    "Please have a doctor look at these chest X-rays.",
    "Only a specialist can say whether the lungs are normal.",
    "Detecting pneumonia in photographs is beyond my abilities.",
    "I am unable to tell if there is a pneumothorax or an effusion.",
    "A report typically covers the heart, the left and right lungs and the bones.",
    "The heart and lungs cannot be evaluated.",
    "No image was attached.",
    "Es tut mir leid, dabei kann ich nicht helfen.",
    "N/A",
    "[Describe the lungs: clear or opaque]",
    "",
]


@pytest.fixture
def request_report(chat_server, phantoms):
    def request(reply):
        chat_server.replies.append(reply)
        return request_zero_shot_report(ChatClient(chat_server.url, "any"), phantoms[0])

    return request


@pytest.mark.parametrize("template", ["{0}", "**FINDINGS:** {0}\n\n**IMPRESSION:** {0}"])
@pytest.mark.parametrize("refusal", REFUSALS)
def test_zero_shot_report_with_refusal_raises_chat_completion_error(request_report, template, refusal):
    with pytest.raises(ChatCompletionError, match="not a report"):
        request_report(template.format(refusal))


def test_zero_shot_report_with_invented_example_raises_chat_completion_error(request_report):
    with pytest.raises(ChatCompletionError, match="not a report"):
        request_report(f"I can't analyze these images, but here is a template:\n\n{REPORT}")


@pytest.mark.parametrize(
    "reply",
    [
        f"I'm not a radiologist and cannot diagnose lung disease, but here is a draft.\n\n{REPORT}",
        f"{REPORT}\n\n---\n\n*Note: This is for research purposes only.*",
        f"{REPORT}\n\nAutomated readings can be wrong, so treat this one with care.",
        f"{REPORT} Please consult a qualified radiologist. Errors are possible.",
        f"{REPORT}\nDisclaimer: not medical advice",
        f"{REPORT}\n\nLet me know if you want more detail on the heart!",
        f"FINDINGS: As an AI, I may be wrong. {FINDINGS}\nIMPRESSION: {IMPRESSION}",
        f"## Findings\n\n{FINDINGS}\n\n## Impression\n\n{IMPRESSION}\n\nHope that helps.",
    ],
)
def test_zero_shot_report_with_disclaimer_keeps_only_the_report(request_report, reply):
    assert request_report(reply) == ReportSections(FINDINGS, IMPRESSION)


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure! Here is the report.\n\n{FINDINGS}\n\nThis is not medical advice.",
        "I can't give a diagnosis, but the lungs are clear. The heart is mildly enlarged.",
    ],
)
def test_zero_shot_report_without_headings_keeps_only_the_findings(request_report, reply):
    assert request_report(reply) == ReportSections(FINDINGS, "")


@pytest.mark.parametrize(
    "text",
    [
        "Normal chest X-ray.",
        "Cardiomegaly.",
        "No active disease.",
        "Left basilar opacity. Pneumonia cannot be excluded. Please correlate clinically.",
        "I see a right upper lobe nodule. It measures 2 cm. I cannot exclude malignancy.",
        "Right hilar mass. Recommend CT and referral to a pulmonologist.",
        "The apices cannot be assessed. Low lung volumes.",
    ],
)
def test_zero_shot_report_with_hedged_report_keeps_every_sentence(request_report, text):
    assert request_report(f"FINDINGS: {text}").findings == text
