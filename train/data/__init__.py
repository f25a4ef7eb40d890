"""From a store to batches: classes, splits, datasets, loading and augmentation."""
