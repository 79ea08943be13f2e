import subprocess
import sys

import pytest
from transformers import LlamaConfig, LlamaForCausalLM

SCRIPT = """
import os, sys, torch.distributed as dist
os.environ.update(RANK=sys.argv[2], WORLD_SIZE="2", LOCAL_RANK=sys.argv[2], DS_ACCELERATOR="cpu")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1] + "/store", 2), rank=int(sys.argv[2]), world_size=2)
import deepspeed
from lrta.families.maira.llm import load_llm
from lrta.settings import MairaSettings, PretrainedModelSettings
from pipelines.training.sharding import enable_sharded_init
deepspeed.ops.__compatible_ops__ = {}
with enable_sharded_init({"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}):
    llm = load_llm(PretrainedModelSettings(source=sys.argv[1]), MairaSettings())
print(sum(parameter.numel() + parameter.ds_tensor.numel() for parameter in llm.parameters()))
dist.barrier()
"""


@pytest.mark.slow
def test_sharded_init_on_two_workers_loads_half_of_parameters_each(tmp_path):
    config = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    llm = LlamaForCausalLM(LlamaConfig(vocab_size=16, **config))
    llm.save_pretrained(tmp_path)
    workers = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path, rank], stdout=subprocess.PIPE) for rank in "01"
    ]
    parameter_counts = [int(worker.communicate(timeout=200)[0].split()[-1]) for worker in workers]
    assert parameter_counts == [llm.num_parameters() // 2] * 2
