"""The samplers and the attack: tensors in, tensors out."""
