"""E2D: each slice is classified alone, and a scan's probability is the mean of its slices'."""

from torch import Tensor, nn

from train.models.classifier import Classifier
from train.models.settings import Settings

HIDDEN = 224


class E2D(Classifier):
    per_slice = True

    def __init__(self, settings: Settings, outputs: int) -> None:
        super().__init__(settings)
        outputs = 1 if outputs == 2 and not self.multi_label else outputs
        self.head = nn.Sequential(nn.Linear(self.width, HIDDEN), nn.Linear(HIDDEN, outputs))

    def classify(self, maps: Tensor, lengths: list[int] | None = None) -> Tensor:
        logits = self.head(self.pooled(maps))  # (slices, 1) for two classes
        # Beside a logit of 0, softmax is the sigmoid and cross-entropy is the paper's BCE.
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
