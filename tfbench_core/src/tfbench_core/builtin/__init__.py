"""The default plugins: workloads, pruning and the ImageNet dataset."""
