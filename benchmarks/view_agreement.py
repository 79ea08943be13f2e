"""Compare the views predicted from pixels with a source's labels. Usage: view_agreement.py SOURCE"""

import sys
from pathlib import Path

from lrta.data.sources import read_source
from lrta.data.validation import check_image
from lrta.images.views import assign_views

TUNING_IMAGE_COUNT = 3000  # Of Open-i's images.

agreements = []
for study in read_source(Path(sys.argv[1])):
    checks = [check_image(image.path) for image in study.images]
    if not any(check.fault for check in checks):
        predicted_views = assign_views([check.frontal_score for check in checks], [None] * len(checks))
        agreements += [
            view == image.view for view, image in zip(predicted_views, study.images, strict=True) if image.view
        ]
for name, subset in {
    "all": agreements,
    f"after the first {TUNING_IMAGE_COUNT:,}": agreements[TUNING_IMAGE_COUNT:],
}.items():
    print(f"{name}: {sum(subset):,} of {len(subset):,} images, {sum(subset) / max(len(subset), 1):.2%}")
