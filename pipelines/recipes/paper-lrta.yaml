# LRTA-BioMIC as published. Download the two files below from MedCLIP's and RGRG's authors.
#   Open-i:    --data OPENI --pretrain-data MIMIC
#   MIMIC-CXR: --data MIMIC
compute: {workers: 4, zero_stage: 2, device: cuda}

encoders:
  clip:
    source: ~/checkpoints/medclip-pretrained/pytorch_model.bin
    config: {model_type: medclip-resnet}  # Or medclip-vit, with medclip-vit-pretrained.
  resnet: {source: microsoft/resnet-50}
  rgrg: ~/checkpoints/rgrg.pt
  fit: pad
  image_size: 512
  clip_size: 224

writer:
  bart: {source: GanjinZero/biobart-large}
  tag_encoder: {source: microsoft/BiomedVLP-CXR-BERT-general}

# The paper has no tagger: it reads the tags from the report that is to be written.
tagger: {learning_rate: 1.0e-4, batch_size: 64, epochs: 20, dropout: 0.5}
pretrain_share: 0.9
pretrain: {learning_rate: [3.0e-5, 3.0e-4, 3.0e-6], batch_size: [48, 64], epochs: 20, weight_decay: 0.001}
finetune: {learning_rate: [3.0e-5, 3.0e-4], batch_size: [4, 8, 12], epochs: 20, weight_decay: 0.001}
