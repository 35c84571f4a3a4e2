"""The hooks of the ImageNet dataset."""
