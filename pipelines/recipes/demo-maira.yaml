# MAIRA on drawn phantoms, with a tiny random Llama: streamed images and two ZeRO-3 workers, with nothing to download.
family: maira
phantoms: 600
compute: {workers: 2, zero_stage: 3, device: cpu, precision: fp32}
features: {mode: stream}

encoders:
  image_size: 64
  resnet: null
  clip:
    source: null
    config: {model_type: dinov2, hidden_size: 48, num_hidden_layers: 1, num_attention_heads: 2, image_size: 64, patch_size: 8}

maira:
  token_side: 3
  adapter_width: 256
  max_tokens: 40
  llm:
    source: null
    config:
      model_type: llama
      vocab_size: 700
      hidden_size: 64
      intermediate_size: 128
      num_hidden_layers: 2
      num_attention_heads: 8
      max_position_embeddings: 256
      initializer_range: 0.1
      pad_token_id: 1

finetune: {learning_rate: 1.5e-3, rates: {adapter: 0.5}, batch_size: 16, epochs: 5, validations: 1}
decoding: {samples: 2}
evaluation: {metrics: none}

dino: {global_size: 48, local_size: 24, local_crops: 2, head_width: 64, prototypes: 64, epochs: 1, learning_rate: 3.0e-4}
