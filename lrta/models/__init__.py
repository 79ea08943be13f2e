"""The networks that all model families share: the image encoders, the tagger and DINOv2."""
