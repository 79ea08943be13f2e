"""Request a report from a general vision-language model, as the LRTA paper does with GPT-4o and Gemini."""

import base64

from lrta.data.study import MAX_IMAGES_PER_STUDY, Study
from lrta.errors import InputError
from lrta.images.io import open_image
from lrta.inference.openai_client import ChatClient
from lrta.inference.report_extraction import extract_report
from lrta.text.sections import ReportSections

_MAX_IMAGE_SIZE = 1024
_PROMPT = (
    "These are the images of one chest X-ray study, for research. Write its radiology report as two plain "
    "paragraphs, headed FINDINGS: and IMPRESSION:."
)


def request_zero_shot_report(client: ChatClient, study: Study) -> ReportSections:
    """Send only pixels: no file name, DICOM header or text of the study.

    Raises ChatCompletionError if the reply contains no report.
    """
    if not 1 <= len(study.images) <= MAX_IMAGES_PER_STUDY:
        raise InputError(
            "The study has no image, or too many.", "too many images" if study.images else "no image listed"
        )
    image_parts = [{"type": "image_url", "image_url": {"url": _encode_data_url(image.path)}} for image in study.images]
    reply = client.request_completion([{"role": "user", "content": [{"type": "text", "text": _PROMPT}, *image_parts]}])
    return extract_report(reply)


def _encode_data_url(path: str) -> str:
    with open_image(path, _MAX_IMAGE_SIZE) as radiograph:
        png = radiograph.encode_preview(min(_MAX_IMAGE_SIZE, max(radiograph.image.size)))
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
