"""Dataset descriptions, installed as `ctprep.manifests`."""
