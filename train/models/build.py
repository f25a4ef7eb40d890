"""A model from its settings."""

from train.models.baseline import Baseline
from train.models.ctnet import CTNet
from train.models.custom import Custom, Factory
from train.models.e2d import E2D
from train.models.model import Model
from train.models.settings import Settings


def build_model(settings: Settings, outputs: int, factory: Factory | None = None) -> Model:
    if factory is not None:
        return Custom(settings, outputs, factory)
    return {"e2d": E2D, "ctnet": CTNet, "baseline": Baseline}[settings.model](settings, outputs)
