"""Write Open-i's findings as a table with R2Gen's ids and split, for those who have its annotation but not its images.

Usage: python benchmarks/r2gen_table.py OPENI annotation.json TABLE.csv
"""

import re
import sys
from pathlib import Path

from lrta.data.csv_io import write_table
from lrta.data.sources import read_source

openi, annotation, table = (Path(name).resolve() for name in sys.argv[1:])
images = {study.study_id: study.images for study in read_source(openi)}
rows = [
    [study.study_id, image.path, image.view, study.findings, study.split]
    for study in read_source(annotation)
    for image in images.get(re.match(r"CXR(\d+)_", study.study_id)[1], [])
]
write_table(table, ["study_id", "image", "view", "findings", "split"], rows)
