"""Published formats of quantized checkpoints, for transformers' from_pretrained and save_pretrained."""
