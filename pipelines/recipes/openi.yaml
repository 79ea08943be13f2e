# Real chest X-rays on a CPU: pretrained networks, cut down to finish in half an hour on two cores with bf16.
encoders:
  clip: {source: facebook/dinov2-small}
  resnet: {source: microsoft/resnet-50}
  resnet_size: 160

writer:
  bart:
    source: facebook/bart-base
    # Drawing these two masks takes a CPU a large part of each step.
    config: {attention_dropout: 0.0, activation_dropout: 0.0}
  tag_encoder: {source: distilbert/distilbert-base-uncased}
  encoder_layers: 1
  decoder_layers: 2
  max_tokens: 160

tagger:
  labels: report
  trainable_blocks: 4
  learning_rate: 1.0e-4
  rates: {blocks: 0.15, patch_head: 3}
  batch_size: 16
  epochs: 4
  validations: 2
  dropout: 0.7
pretrain: {learning_rate: 3.0e-4, batch_size: 16, epochs: 3, validations: 1}
finetune: {learning_rate: [1.0e-4, 3.0e-5], batch_size: [16, 32], epochs: 0.5, validations: 2}
# Off, since validation has not favoured it. reward.epochs=0.1 tries it.
reward: {learning_rate: 2.0e-5, batch_size: 8, group: 4, epochs: 0}
decoding: {min_sentences: 5}
