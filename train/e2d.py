"""E2D: each slice is classified alone, and a scan's probability is the mean of its slices'."""

from torch import Tensor, nn

from train.classifier import Classifier
from train.command import training_command
from train.settings import HUB, Settings

RECIPE = Settings(
    model="e2d",
    backbone="efficientnet_b3.ra2_in1k",
    weights=HUB,
    size=384,
    slices=16,
    sampler="kds",
    epochs=20,
    batch=16,
    optimizer="adam",
    lr=1e-4,
    weight_decay=5e-4,
    drop_path=0.2,
)
HIDDEN = 224


class Model(Classifier):
    per_slice = True

    def __init__(self, settings: Settings, classes: int) -> None:
        super().__init__(settings)
        outputs = 1 if classes == 2 else classes
        self.head = nn.Sequential(nn.Linear(self.width, HIDDEN), nn.Linear(HIDDEN, outputs))

    def classify(self, maps: Tensor, lengths: list[int] | None = None) -> Tensor:
        logits = self.head(self.pooled(maps))  # (slices, 1) for two classes
        # Beside a logit of 0, softmax is the sigmoid and cross-entropy is the paper's BCE.
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


main = training_command(RECIPE, "Train E2D, a classifier of single slices.")

if __name__ == "__main__":
    main()
