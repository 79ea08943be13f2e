# Drawn phantoms and tiny random networks: every stage, with nothing to download.
phantoms: 600
# On the CPU, since two workers would need two GPUs.
compute: {workers: 2, zero_stage: 2, device: cpu, precision: fp32}

encoders:
  image_size: 64
  resnet_size: 32
  clip:
    source: null
    config: {model_type: dinov2, hidden_size: 48, num_hidden_layers: 1, num_attention_heads: 2, image_size: 64, patch_size: 8}
  resnet:
    source: null
    config: {model_type: resnet, embedding_size: 8, hidden_sizes: [16, 32], depths: [1, 1]}

writer:
  max_tokens: 64
  bart:
    source: null
    config:
      model_type: bart
      vocab_size: 1000
      d_model: 64
      encoder_layers: 2
      decoder_layers: 2
      encoder_attention_heads: 4
      decoder_attention_heads: 4
      encoder_ffn_dim: 128
      decoder_ffn_dim: 128
      max_position_embeddings: 64
      dropout: 0.0
      init_std: 0.05
  tag_encoder:
    source: null
    config: {model_type: distilbert, vocab_size: 1000, dim: 32, hidden_dim: 64, n_layers: 1, n_heads: 2}

tagger: {learning_rate: 3.0e-3, batch_size: 32, epochs: 10, validations: 2, dropout: 0.0}
pretrain: {learning_rate: 3.0e-3, batch_size: 16, epochs: 10, validations: 2}
finetune: {learning_rate: [1.0e-3, 3.0e-4], batch_size: 16, epochs: 2}
decoding: {samples: 2}
# The phantoms have boxes: detector.epochs=20 learns them.
detector: {epochs: 0}
evaluation: {metrics: none}
