"""LRTA-BioMIC: a BART that is conditioned on image embeddings, tags and anatomical regions."""
