"""The names of the files in a run folder."""

SETTINGS, SPLIT, METRICS = "settings.json", "split.json", "metrics.json"
HISTORY, PREDICTIONS = "history.csv", "predictions.csv"
CURVES, ROC, CONFUSION = "curves.png", "roc.png", "confusion.png"
SKETCHES, LABELS = "sketches.npz", "labels.json"
SCORE_FILES = (PREDICTIONS, ROC, CONFUSION, METRICS)
RESULTS = (METRICS, HISTORY, CURVES, ROC, CONFUSION, PREDICTIONS, SKETCHES, LABELS)
TENSORBOARD = "tensorboard"
EVENTS = f"{TENSORBOARD}/events.out.tfevents.*"
CHECKPOINTS = BEST_AUC, BEST_F1, LAST = "best-auc", "best-f1", "last"  # each NAME.safetensors
