"""The three methods, the pruner and the attack: tensors in, tensors out."""
