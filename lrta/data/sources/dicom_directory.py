"""A plain directory of DICOM files, grouped into studies by their headers. It has no reports."""

import io
from pathlib import Path

from lrta.data.sources.source_directory import SourceDirectory
from lrta.data.study import Study, StudyImage
from lrta.errors import InputError
from lrta.images.io import is_dicom
from lrta.storage.io import Location, read_prefix_bytes, walk_files

_HEADER_BYTES = 2**20


def read_studies(source_directory: SourceDirectory) -> list[Study]:
    import pydicom

    from lrta.images.dicom import get_patient_id, is_radiograph

    studies: dict[str, Study] = {}
    for path in filter(_has_dicom_suffix_or_magic, sorted(walk_files(source_directory.root), key=str)):
        relative_path = str(path).removeprefix(f"{source_directory.root}/")
        file = path if isinstance(path, Path) else io.BytesIO(read_prefix_bytes(path, _HEADER_BYTES))
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True)
            study_id = str(header.get("StudyInstanceUID") or relative_path)
            patient_id = get_patient_id(header)
            # Dose reports and presentation states are ignored. A study that has only those is dropped below.
            images = [StudyImage(str(path))] if is_radiograph(header) else []
        except Exception:  # pydicom raises many exception types. `read_image` reports the error later.
            study_id = relative_path
            patient_id = ""
            images = [StudyImage(str(path))]
        study = studies.setdefault(study_id, Study(study_id, patient_id))
        study.images += images
        if patient_id != study.patient_id:
            study.fault = "images of several patients"
    if not studies:
        raise InputError(
            f"{source_directory.root}: not a known layout (Open-i, R2Gen, MIMIC-CXR-JPG, RRG24, CheXpert Plus, or "
            "DICOM files). For other data, name a table with the columns study_id and image."
        )
    for study in studies.values():
        if not study.fault and not study.images:
            study.fault = "not a radiograph"
    return list(studies.values())


def _has_dicom_suffix_or_magic(path: Location) -> bool:
    if path.name.startswith(".") or path.name == "DICOMDIR":
        return False
    return path.suffix.lower() == ".dcm" or is_dicom(read_prefix_bytes(path, 132))
