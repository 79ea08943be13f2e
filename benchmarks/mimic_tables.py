"""Time reading a generated tree of MIMIC-CXR's size, and one a tenth of it. Its image files are empty."""

import gzip
import random
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

STUDIES, IMAGES = 227_835, 377_110
HEADERS = {
    "metadata": "dicom_id,subject_id,study_id,PerformedProcedureStepDescription,ViewPosition,Rows,Columns,"
    "StudyDate,StudyTime,ProcedureCodeSequence_CodeMeaning,ViewCodeSequence_CodeMeaning,"
    "PatientOrientationCodeSequence_CodeMeaning",
    "split": "dicom_id,study_id,subject_id,split",
    "negbio": "subject_id,study_id,Atelectasis,Cardiomegaly,Consolidation,Edema,Enlarged Cardiomediastinum,Fracture,"
    "Lung Lesion,Lung Opacity,No Finding,Pleural Effusion,Pleural Other,Pneumonia,Pneumothorax,Support Devices",
}
WORDS = ["there", "is", "no", "mild", "left", "right", "lung", "heart", "effusion", "opacity.", "size", "normal."]


def generate_report(rng):
    sections = {"EXAMINATION": 4, "INDICATION": 14, "COMPARISON": 3, "FINDINGS": 65, "IMPRESSION": 25}
    bodies = (f"{name}:  {' '.join(rng.choices(WORDS, k=count))}" for name, count in sections.items())
    return "FINAL REPORT\n " + "\n \n ".join("\n ".join(textwrap.wrap(body, 79)) for body in bodies)


def write_tree(directory, study_count):
    rng = random.Random(0)
    with ExitStack() as stack:
        tables = {
            name: stack.enter_context(gzip.open(directory / f"mimic-cxr-2.0.0-{name}.csv.gz", "wt", 1))
            for name in HEADERS
        }
        for name, header in HEADERS.items():
            print(header, file=tables[name])
        for index in range(study_count):
            patient = index * 2 // 7
            subject, study = 10_000_000 + patient % 10 * 1_000_000 + patient, 50_000_000 + index
            split = {0: "test", 1: "validate"}.get(patient % 80, "train")
            study_directory = directory / f"files/p{str(subject)[:2]}/p{subject}/s{study}"
            study_directory.mkdir(parents=True)
            study_directory.with_suffix(".txt").write_text(generate_report(rng))
            print(subject, study, *rng.choices(["", "", "", "1.0", "0.0"], k=14), sep=",", file=tables["negbio"])
            for view in ["PA", "LL"][: (index + 1) * IMAGES // STUDIES - index * IMAGES // STUDIES]:
                image = rng.randbytes(22).hex()
                (study_directory / f"{image}.jpg").touch()
                details = f"CHEST (PA AND LAT),{view},3056,2544,21800506,80556.875,CHEST (PA AND LAT),lateral,Erect"
                print(image, subject, study, details, sep=",", file=tables["metadata"])
                print(image, study, subject, split, sep=",", file=tables["split"])


def read_tree(directory):
    from lrta.data.dataset import fingerprint_studies, read_studies

    started = time.perf_counter()
    studies = read_studies([directory])
    fingerprint_studies(studies)
    seconds = time.perf_counter() - started
    usable = [study for study in studies if study.findings and study.split]
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    images = sum(len(study.images) for study in usable)
    print(f"{seconds:.1f} s, {gigabytes:.2f} GB at most, for {len(usable):,} studies and {images:,} images")


def main():
    seconds = []
    for study_count in (STUDIES // 10, STUDIES):
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_tree(Path(temporary_directory), study_count)
            # A separate process, to measure its peak memory.
            line = subprocess.check_output([sys.executable, __file__, temporary_directory], text=True)
        print(line, end="", flush=True)
        seconds.append(float(line.split()[0]))
    print(f"ten times the studies took {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    if sys.argv[1:]:
        read_tree(Path(sys.argv[1]))
    else:
        main()
