# The shapes of the papers' checkpoints, so that a dry run needs no network. A real run reads the checkpoint's own.
GanjinZero/biobart-large:
  model_type: bart
  d_model: 1024
  encoder_layers: 12
  decoder_layers: 12
  encoder_attention_heads: 16
  decoder_attention_heads: 16
  encoder_ffn_dim: 4096
  decoder_ffn_dim: 4096
  vocab_size: 50265
microsoft/BiomedVLP-CXR-BERT-general: {model_type: bert}
microsoft/resnet-50: {model_type: resnet}
microsoft/rad-dino: {model_type: dinov2, image_size: 518, patch_size: 14}
lmsys/vicuna-7b-v1.5: {model_type: llama, max_position_embeddings: 4096}
lmsys/vicuna-13b-v1.5:
  model_type: llama
  hidden_size: 5120
  intermediate_size: 13824
  num_hidden_layers: 40
  num_attention_heads: 40
  max_position_embeddings: 4096
microsoft/Phi-3-mini-4k-instruct: {model_type: phi3}
