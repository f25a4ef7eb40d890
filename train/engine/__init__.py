"""Training and inference on a device."""
