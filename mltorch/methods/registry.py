"""The one list of mltorch's estimators. The package's exports, the command line, the model file and the manual read it.

It holds only names, so that reading it loads no heavy library.
"""

from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    module: str  # under mltorch
    command_name: str = ""  # for a multi-label method


ESTIMATORS = {
    "AutoClassifier": Entry("methods.auto", "default"),
    "BinaryRelevance": Entry("methods.relevance", "br"),
    "LabelPowerset": Entry("methods.powerset", "lp"),
    "PrunedSets": Entry("methods.pruned_sets", "ps"),
    "RAkEL": Entry("methods.powerset", "rakel"),
    "ClassifierChain": Entry("methods.chains", "cc"),
    "EnsembleClassifierChains": Entry("methods.chains", "ecc"),
    "PairwiseRanking": Entry("methods.pairwise", "rpc"),
    "CalibratedLabelRanking": Entry("methods.pairwise", "clr"),
    "MCML": Entry("methods.pairwise", "mcml"),
    "HOMER": Entry("methods.homer", "homer"),
    "MLkNN": Entry("methods.knn", "mlknn"),
    "BRkNN": Entry("methods.knn", "brknn"),
    "IBLR": Entry("methods.iblr", "iblr"),
    "MLC45": Entry("methods.mlc45", "mlc45"),
    "BPMLL": Entry("methods.bpmll", "bpmll"),
    "MultiLabelForest": Entry("methods.forest", "forest"),
    "MultiLabelKernelRidge": Entry("methods.ridge", "ridge"),
    "RidgeForestBlend": Entry("methods.blend", "blend"),
    "MultiLabelBoosting": Entry("methods.boosting", "boosting"),
    "MultiLabelMLP": Entry("methods.mlp", "mlp"),
    "MultiLabelLinear": Entry("methods.linear", "linear"),
    "LabelTree": Entry("methods.labeltree", "labeltree"),
    "TunedThreshold": Entry("methods.thresholds"),
    "ParameterSearch": Entry("methods.search"),
    "C45Classifier": Entry("trees.c45.classifier"),
}
METHODS = {entry.command_name: name for name, entry in ESTIMATORS.items() if entry.command_name}


def estimator_class(name: str) -> Any:
    return getattr(import_module(f"mltorch.{ESTIMATORS[name].module}"), name)


def is_registered(kind: type) -> bool:
    return kind.__name__ in ESTIMATORS and estimator_class(kind.__name__) is kind
