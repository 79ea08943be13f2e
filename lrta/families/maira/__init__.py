"""MAIRA-RRG24: a frozen image encoder, an MLP adapter and a causal LLM."""
