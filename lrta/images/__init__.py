"""Image decoding, view classification, anatomical regions and augmentation."""
