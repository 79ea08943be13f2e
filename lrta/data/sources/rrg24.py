"""RRG24's `interpret-cxr` in the Hugging Face format: Parquet shards with embedded images."""

from collections import Counter
from itertools import count
from pathlib import Path

from lrta.data.sources.field_parsers import extract_patient_id, parse_split
from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.data.tabular import open_parquet
from lrta.errors import InputError
from lrta.storage.io import Location
from lrta.text.sections import normalize_section

NAME = "RRG24"
MARKER = r"(train|validation|test)-\d+-of-\d+.*\.parquet"
# In the hidden test set, this marks each section to generate.
PLACEHOLDER = "to_generate"


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    """Read all shards. A study id is its split and row index, such as `test-17`, so no shard may be missing."""
    shards = source_directory.find_paths(MARKER)
    shard_counts = Counter(shard.name.partition("-")[0] for shard in shards)
    row_counters = {split: count() for split in shard_counts}
    studies = []
    for shard in shards:
        split, _, _, expected_count = shard.stem.split("-")[:4]
        if f"{shard_counts[split]}" != expected_count.lstrip("0"):
            raise InputError(
                f"{source_directory.root}: has {shard_counts[split]} {split} shards, which does not fit {shard.name}. "
                "Complete the download, and keep the public and the hidden test set in separate directories."
            )
        file = open_parquet(shard)
        if not {"images", "findings", "impression"} <= set(file.schema_arrow.names):
            raise InputError(f"{shard}: lacks RRG24's columns. If it is your own table, name the file itself.")
        directory = source_directory.unpack_archive(shard, _unpack_images)
        # Read only the `path` field of the images, so that their bytes are not loaded.
        leaf_columns = [file.schema.column(index) for index in range(len(file.schema))]
        path_columns = [column.path for column in leaf_columns if column.name == "path"]
        rows = file.read(["findings", "impression", "images_path", *path_columns]).to_pylist()
        for row_index, row in enumerate(rows):
            study_id = f"{split}-{next(row_counters[split])}"
            study = Study(study_id, extract_patient_id(" ".join(row.get("images_path") or [])))
            study.findings = normalize_section(row["findings"] or "")
            study.impression = normalize_section(row["impression"] or "")
            study.images = [
                StudyImage(str(directory / f"{row_index}-{image_index}"))
                for image_index in range(len(row["images"] or []))
            ]
            study.split = parse_split(split, str(shard))
            study.split_rule = "rrg24"
            studies.append(study)
    return studies


def _unpack_images(shard: Location, directory: Path) -> None:
    batches = open_parquet(shard).iter_batches(batch_size=16, columns=["images"])
    for row_index, images in enumerate(images for batch in batches for images in batch["images"].to_pylist()):
        for image_index, image in enumerate(images or []):
            (directory / f"{row_index}-{image_index}").write_bytes(image["bytes"] or b"")
