"""A model from its settings."""

from train.models.baseline import Baseline
from train.models.classifier import Classifier
from train.models.ctnet import CTNet
from train.models.e2d import E2D
from train.models.settings import Settings


def build_model(settings: Settings, classes: int) -> Classifier:
    return {"e2d": E2D, "ctnet": CTNet, "baseline": Baseline}[settings.model](settings, classes)
