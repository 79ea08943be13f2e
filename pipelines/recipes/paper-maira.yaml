# MAIRA-RRG24 as published: both sections, with laterals. The data is RRG24's with MIMIC-CXR's.
family: maira
compute: {workers: 4, zero_stage: 3, device: cuda, micro_batch: 4, gradient_checkpointing: true}
# Caching the training images' tokens would take about a terabyte.
features: {mode: stream}

encoders:
  clip: {source: microsoft/rad-dino}
  resnet: null
  fit: crop
  image_size: 518

maira:
  # Or lmsys/vicuna-13b-v1.5, or microsoft/Phi-3-mini-4k-instruct.
  llm: {source: lmsys/vicuna-7b-v1.5}
  adapter_width: 1024

finetune:
  learning_rate: 2.0e-5
  batch_size: 128
  epochs: 3
  schedule: cosine
  warmup: 0.03
  weight_decay: 0
  validation_studies: 1000
# The paper's candidates are one greedy report for each pairing. Name judge.url to let GPT-4 choose.
decoding: {samples: 0}

# For `lrta encoder`, with encoders.clip.source=facebook/dinov2-base.
dino:
  global_size: 518
  local_size: 196
  learning_rate: 1.0e-3
  batch_size: 640
  steps: 60000
  validations: 12
  schedule: cosine
  warmup: 0.1
  weight_decay: 0.04
