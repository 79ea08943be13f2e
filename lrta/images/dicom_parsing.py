"""Parse a DICOM file in bounded memory, whatever its compression and its number of elements."""

import io
import zlib

import pydicom
from pydicom import uid
from pydicom.filereader import _read_file_meta_info, read_dataset, read_preamble

# An element takes a few reads. Once parsed, an 8-byte element takes hundreds of bytes.
_MAX_READ_CALLS = 200_000
# A lookup table has 128 KiB at most. Larger elements are embedded documents, overlays and private data.
_MAX_ELEMENT_BYTES = 2**20
_PIXEL_DATA_GROUP = 0x7FE0
_DEFLATED_CHUNK_BYTES = 4096  # Inflates to about 4 MiB at most.


class _ReadLimitedBuffer(io.BytesIO):
    read_count = 0

    def read(self, size: int | None = -1) -> bytes:
        self.read_count += 1
        if self.read_count > _MAX_READ_CALLS:
            raise ValueError(f"parsing the DICOM file takes more than {_MAX_READ_CALLS} reads")
        return super().read(size)


class InflatedSizeError(ValueError):
    """A deflated data set is larger than `max_inflated_bytes`."""


def is_deflated(content: bytes) -> bool:
    file_meta = _read_file_meta(_ReadLimitedBuffer(content))
    return bool(file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian)


def parse_dicom(content: bytes) -> pydicom.Dataset:
    """Parse a file in any transfer syntax except the deflated one."""
    return _remove_large_elements(pydicom.dcmread(_ReadLimitedBuffer(content)))


def parse_deflated_dicom(content: bytes, max_inflated_bytes: int) -> pydicom.Dataset:
    """Parse a deflated file. `dcmread` would inflate without a limit, and keep the inflated bytes in memory too."""
    file = _ReadLimitedBuffer(content)
    file_meta = _read_file_meta(file)
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    inflated = _ReadLimitedBuffer()
    while not inflater.eof:
        if not (chunk := file.read(_DEFLATED_CHUNK_BYTES)):
            raise EOFError("the deflate stream is truncated")
        inflated.write(inflater.decompress(chunk))
        if inflated.tell() > max_inflated_bytes:
            raise InflatedSizeError
    inflated.seek(0)
    dicom = read_dataset(inflated, is_implicit_VR=False, is_little_endian=True)
    dicom.file_meta = file_meta
    return _remove_large_elements(dicom)


def _read_file_meta(file: io.BytesIO) -> pydicom.FileMetaDataset:
    read_preamble(file, force=False)
    return _read_file_meta_info(file)


def _remove_large_elements(dicom: pydicom.Dataset) -> pydicom.Dataset:
    """pydicom converts a raw value on first access, which the limit on reads does not cover."""
    for element in list(dicom.values()):
        is_large = isinstance(element.value, bytes) and len(element.value) > _MAX_ELEMENT_BYTES
        if is_large and element.tag.group != _PIXEL_DATA_GROUP:
            del dicom[element.tag]
    return dicom
