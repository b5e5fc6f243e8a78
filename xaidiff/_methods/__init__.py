"""The problem of equation 11, its samplers and the attack: tensors in, tensors out."""
