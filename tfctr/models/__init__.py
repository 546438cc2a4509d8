"""The models: ids in, logits out. Importing this package registers them for `.keras` files."""

from tfctr import optimizers as optimizers
from tfctr.models.base import CTRModel
from tfctr.models.blend import Blend
from tfctr.models.dcnv2 import DCNv2
from tfctr.models.deepfm import DeepFM
from tfctr.models.fm import FM
from tfctr.models.fnn import FNN
from tfctr.models.logits import loss_on_logits, metrics_on_logits
from tfctr.models.lr import LR
from tfctr.models.pnn import PNN
from tfctr.models.snn import SNN
from tfctr.models.wide_deep import WideDeep

MODELS: dict[str, type[CTRModel]] = {
    "deepfm": DeepFM,
    "fnn": FNN,
    "fm": FM,
    "lr": LR,
    "wide-deep": WideDeep,
    "pnn": PNN,
    "dcnv2": DCNv2,
    "snn": SNN,
}

__all__ = [
    "FM",
    "FNN",
    "LR",
    "MODELS",
    "PNN",
    "SNN",
    "Blend",
    "CTRModel",
    "DCNv2",
    "DeepFM",
    "WideDeep",
    "loss_on_logits",
    "metrics_on_logits",
]
