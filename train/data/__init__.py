"""From a store to batches: targets, classes, splits, datasets, loading and augmentation."""
