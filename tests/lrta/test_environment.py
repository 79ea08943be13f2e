import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["pipelines", "serve", "lrta.models.pretrained"])
def test_import_disables_safetensors_conversion(module):
    environment = os.environ | {"DISABLE_SAFETENSORS_CONVERSION": "0"}
    code = f"import os, {module}; print(os.environ['DISABLE_SAFETENSORS_CONVERSION'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"
