"""The parameters that many estimators share are described once, and written into each one's docstring."""

import inspect
import re

_SHARED = {
    "estimator": """scikit-learn classifier, default=None
    The base learner, which is cloned for each subproblem. None is `C45Classifier()`.""",
    "min_samples_leaf": """float, default=2
    The weight that at least two branches of a test must have (J48's ``-M``).""",
    "confidence": """float, default=0.25
    Lower values prune more (J48's ``-C``). At most 0.5.""",
    "prune": """bool, default=True
    False only collapses subtrees that correct no training error (J48's ``-U``).""",
    "scale": """bool, default=True
    Whether distances divide each numeric feature by its range in training.""",
    "encoder": """str or path, default=None
    A sentence-transformers model, by its name or folder, whose embeddings of the texts join their n-grams.""",
    "encoder_prefix": """str, default=None
    Put before every text that `encoder` embeds, in training and in prediction. The e5 models expect "query: ".""",
    "random_state": """int, default=None
    Fixes whatever is random, also in an inner estimator that has no seed of its own.""",
    "categorical_features": """"auto", None, mask, or list of names or positions, default="auto"
    The nominal columns. "auto" takes those that hold categories, and those with only 0 and 1.""",
    "device": """{"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    Where the tensor work is done; "auto" gives the large steps to a GPU. Trees are always grown on the CPU.""",
    "n_jobs": """int, default=-1
    Threads; -1 is all cores.""",
}


def complete_docstring(estimator: type) -> str | None:
    """The class's docstring, with each shared parameter that it takes and does not describe itself."""
    if not estimator.__doc__:
        return estimator.__doc__
    text = inspect.cleandoc(estimator.__doc__)
    section = re.search(r"(?s)\nParameters\n-+\n(.*?)(?=\n\n\w[\w ]*\n---|\Z)", text)
    described = re.findall(r"\w+", " ".join(re.findall(r"(?m)^(\w[\w, ]*?)(?: :|$)", section[1] if section else "")))
    taken = inspect.signature(estimator.__init__).parameters  # type: ignore[misc]
    added = "".join(f"\n{name} : {_SHARED[name]}" for name in taken if name in _SHARED and name not in described)
    if section:
        return text[: section.end()] + added + text[section.end() :]
    first = re.search(r"\n\n\w[\w ]*\n---|\Z", text)
    at = first.start() if first else len(text)
    return f"{text[:at]}\n\nParameters\n----------{added}{text[at:]}" if added else text
