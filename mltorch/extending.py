"""What a method of your own is built from. The manual's page on writing a method shows how."""

from mltorch.core.banks import ask_all, ask_binary
from mltorch.core.base import MultiLabelClassifier, WeightedClassifier
from mltorch.core.engine import Subproblem, TransformationMethod
from mltorch.core.labels import Labels
from mltorch.core.outputs import Prediction
from mltorch.core.powersets import PowersetEncoder
from mltorch.core.queries import Queries
from mltorch.core.training import Training

__all__ = [
    "Labels",
    "MultiLabelClassifier",
    "PowersetEncoder",
    "Prediction",
    "Queries",
    "Subproblem",
    "Training",
    "TransformationMethod",
    "WeightedClassifier",
    "ask_all",
    "ask_binary",
]
