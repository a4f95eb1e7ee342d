"""Reading, fetching, generating and writing multi-label datasets."""

from mltorch.columns.limits import DataError, DataWarning
from mltorch.datasets.arff_writer import save_arff
from mltorch.datasets.catalog import DatasetUnavailable
from mltorch.datasets.dataset import Dataset
from mltorch.datasets.generated import make_mediamill_shaped, make_synthetic, make_synthetic_text
from mltorch.datasets.loading import load

__all__ = [
    "DataError",
    "DataWarning",
    "Dataset",
    "DatasetUnavailable",
    "load",
    "make_mediamill_shaped",
    "make_synthetic",
    "make_synthetic_text",
    "save_arff",
]
