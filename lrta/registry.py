"""The model families, by the name that a recipe and `model.json` use. A family is imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lrta.errors import InputError

if TYPE_CHECKING:
    from lrta.training.family import ModelFamily

FAMILIES = {
    "lrta": "lrta.families.biomic.family:BiomicFamily",
    "maira": "lrta.families.maira.family:MairaFamily",
}


def get_family(name: str) -> "ModelFamily":
    if name not in FAMILIES:
        raise InputError(f"{name}: this release has no such model family. Upgrade lrta.")
    family: ModelFamily = resolve_name(FAMILIES[name])()
    return family
