# MAIRA on real chest X-rays, small enough for two cores.
family: maira
encoders:
  clip: {source: facebook/dinov2-small}
  resnet: null

maira:
  llm: {source: HuggingFaceTB/SmolLM2-135M-Instruct}
  # The template's own system text would be a fifth of every record.
  system: You are a radiologist.
  token_side: 4
  max_tokens: 72
  # The paper's prompts have none. A model this small needs the help.
  tags: true

tagger: {labels: report, learning_rate: 1.0e-4, batch_size: 64, epochs: 30, validations: 3, dropout: 0.7}
finetune: {learning_rate: 3.0e-4, batch_size: 16, steps: 220, schedule: cosine}
decoding: {samples: 0}

# For `lrta encoder`: a short trial of RAD-DINO's training.
dino:
  global_size: 112
  local_size: 56
  local_crops: 2
  head_width: 512
  prototypes: 2048
  teacher_momentum: 0.9
  learning_rate: 5.0e-4
  rates: {backbone: 0.02}
  batch_size: 16
  steps: 50
  warmup: 0.2
  schedule: cosine
  probe_studies: 400
