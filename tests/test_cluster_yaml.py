from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import validate_config

ROOT = Path(__file__).parents[1]


@pytest.fixture
def config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_ray_accepts_it_and_would_reject_a_typo(config):
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"max_worker": 1})


def test_gpu_workers_scale_from_zero_behind_a_token(config):
    workers = config["available_node_types"]["gpu_worker"]
    assert workers["min_workers"] == 0 < workers["max_workers"]
    assert workers["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert all("IamInstanceProfile" in kind["node_config"] for kind in config["available_node_types"].values())
    assert "security_group" not in config["provider"]
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_mounted_files_exist(config):
    assert all((ROOT / local).exists() for local in config["file_mounts"].values())
