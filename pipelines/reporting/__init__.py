"""A run's two HTML pages: one that can be shared, and one with patient data."""

REPORT = "report.html"
CASES = "cases.html"
_SYSTEMS = (
    "predictions",
    "constant",
    "constant_findings",
    "nearest_image",
    "shuffled_images",
    "model_with_oracle_tags",
)
# Every file that an evaluation can write.
EVALUATION_FILES = (REPORT, CASES, "scores.json", "details.json", "studies.csv", *(f"{name}.csv" for name in _SYSTEMS))
