"""ImageNet-format TFRecords on disk: where they lie and how they are written, with no TensorFlow."""
