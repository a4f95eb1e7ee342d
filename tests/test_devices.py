"""A GPU gives the CPU's answers. These tests run on the emulated device, and on CUDA where there is one."""

import tracemalloc
from contextlib import contextmanager, suppress
from operator import attrgetter

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

import mltorch as ml
from mltorch import C45Classifier, load_model, metrics, save_model
from mltorch.runtime import devices
from mltorch.trees.packed import walkers
from tests import emulated
from tests.helpers import ALL, FLOAT32, make, mixed_data, numeric_data

OWN = [(spec, None) for spec in ALL] + [("ecc:n_chains=2", "cart"), ("lp:estimator__n_estimators=5", "forest")]
CASES = [*OWN, ("mcml:lam=0.5", "nb")]
DEVICE = emulated.DEVICE


def inputs():
    X, Y = mixed_data(200)
    yield X[:150], Y[:150], X.assign(colour=X["colour"].cat.rename_categories({"red": "unseen"}))
    flags, Y = numeric_data(200, 12)
    yield flags[:150] > 0.55, Y[:150], flags > 0.55
    wide = sp.random_array((200, 400), density=0.02, format="csr", rng=0)
    yield wide[:150], Y[:150], wide


def on(device, array):
    return torch.from_numpy(np.array(array)).to(device)


@pytest.mark.parametrize(("spec", "base"), CASES)
def test_a_gpu_equals_the_cpu(spec, base, gpu, tmp_path):
    for X, Y, new in inputs():
        (predictions, scores), (expected, their_scores) = (
            make(spec, base, device=device, n_jobs=1).fit(X, Y).predict_with_scores(new) for device in (gpu, "cpu")
        )
        if spec.startswith(FLOAT32):  # the CPU works in float64 on so few rows
            assert_allclose(scores, their_scores, atol=2e-4, rtol=0)
            assert (predictions != expected).sum() <= 1
        else:
            assert_array_equal(predictions, expected)
            assert_allclose(scores, their_scores, atol=1e-6 if gpu.type == "cuda" or "iblr" in spec else 1e-12, rtol=0)
    X, Y = numeric_data()
    model = make(spec, base, device=gpu, n_jobs=1).fit(on(gpu, X), on(gpu, Y))
    assert model.predict(on(gpu, X)).device == gpu and model.predict(torch.tensor(X)).is_cpu
    save_model(model, tmp_path / "model")
    assert_array_equal(load_model(tmp_path / "model", device="cpu").predict(X), model.predict(X))


@pytest.mark.parametrize("base", [None, "cart"])
@pytest.mark.parametrize("spec", ["cc:order=random", "ecc:n_chains=3"])
def test_compiled_chains_in_tiles_and_threads_equal_the_tensor_loop(spec, base, gpu, monkeypatch):
    X, Y = mixed_data(1500, missing=False)
    model = make(spec, base, n_jobs=2).fit(X[:400], Y[:400])
    new = X.assign(colour=X["colour"].cat.rename_categories({"red": "unseen"}))
    monkeypatch.setattr(walkers, "_STEPS_PER_THREAD", 1)
    compiled = model.predict_proba(new)
    assert_array_equal(model.set_params(device=gpu).predict_proba(new), compiled)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_a_deep_tree_on_a_gpu(gaps, gpu):
    X, Y = numeric_data(3000)
    tree = C45Classifier(prune=False, device="cpu").fit(X, Y @ [1, 2, 4, 8])
    X[np.random.default_rng(0).random(X.shape) < gaps] = np.nan
    expected = tree.predict_proba(X)
    assert tree.predictor_.packed.depths.max() > 16
    assert_allclose(tree.set_params(device=gpu).predict_proba(X), expected, atol=2e-12 * bool(gaps), rtol=0)
    assert_array_equal(tree.predict(on(gpu, X)).cpu(), tree.classes_[expected.argmax(axis=1)])


@pytest.mark.parametrize(
    ("spec", "base"),
    [
        ("rpc", None),
        ("clr", None),
        ("brknn:k=98", None),
        ("br:estimator__n_estimators=14", "forest"),
        ("ecc:n_chains=7", None),
    ],
)
def test_scores_do_not_depend_on_how_a_device_divides(spec, base, emulator):
    X, Y = numeric_data(200, 6, 7)
    model = make(spec, base).fit(X[:120], Y[:120])
    expected = model.predict_proba(X)
    assert on(DEVICE, 49.0) / 98 < 0.5
    assert_array_equal(model.set_params(device=DEVICE).predict_proba(X), expected)


def scored(device, dtype=np.float64, unknown=False):
    X, Y = numeric_data(200, 6, 6)
    truth = np.where(X[::-1] > 0.6, np.nan, Y).astype(dtype) if unknown else Y
    return [on(device, array) for array in (truth, X > 0.5, X.round(1).astype(dtype))]


def check_metrics(device, dtype, tolerance, **options):
    for unknown in (False, True):
        expected = metrics.evaluate(*scored("cpu", dtype, unknown), **options)
        for name, value in metrics.evaluate(*scored(device, dtype, unknown), **options).items():
            assert value.device == device and float(value) == pytest.approx(float(expected[name]), abs=tolerance)
        Y, _, scores = scored(device, dtype, unknown)
        for metric in (metrics.RankingLoss(), metrics.MacroF1(6), metrics.MicroROCAUC()):
            found = metric.clone().to(device)(scores, Y)
            assert found.device == device and float(found) == pytest.approx(float(metric(scores.cpu(), Y.cpu())))


@pytest.mark.parametrize("ties", ["worst", "average", "mulan"])
def test_metrics_on_a_gpu_equal_the_cpus(ties, gpu):
    check_metrics(gpu, np.float64, 1e-12, ties=ties)
    check_metrics(gpu, np.float64, 1e-12, ties=ties, sample_weight=np.arange(200))


def test_a_device_without_float64_as_apples(emulator):
    emulator.has_float64 = False
    check_metrics(DEVICE, np.float32, 1e-6)
    X, Y = numeric_data()
    X = X.astype(np.float32)
    for model, target in ((make("default"), Y), (C45Classifier(device="cpu"), Y[:, 0].astype(np.float32))):
        scores = model.fit(on(DEVICE, X), on(DEVICE, target)).predict_proba(on(DEVICE, X))
        assert (scores.device, scores.dtype, model.predict(on(DEVICE, X)).device) == (DEVICE, torch.float32, DEVICE)
        assert_allclose(scores.cpu(), model.fit(X, target).predict_proba(X), atol=1e-6)


def test_the_emulator_refuses_and_counts_what_a_gpu_would(emulator):
    there = on(DEVICE, np.ones(4))
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(4)
    with pytest.raises(TypeError, match="NumPy"):
        there.numpy()
    emulator.reset()
    bool(there.sum()), there[there > 0], there.nonzero(), there.cpu(), on(DEVICE, np.ones(2))
    assert {"synchronisations": 4, "bytes to host": 32, "bytes to device": 16}.items() <= emulator.counts.items()
    emulator.has_float64 = False
    with pytest.raises(TypeError, match="float64"):
        on(DEVICE, np.ones(4))


@pytest.mark.parametrize(("spec", "base"), OWN)
def test_a_chunk_of_predictions_waits_for_the_device_at_most_three_times(spec, base, emulator):
    for X, Y, new in inputs():
        model = make(spec, base).fit(X, Y).set_params(device=DEVICE)
        emulator.reset()
        model.predict_with_scores(new)
        assert emulator.counts["operations"] > 3 >= emulator.counts["synchronisations"]


@pytest.mark.parametrize("options", [{}, {"ties": "average"}, {"sample_weight": np.arange(200)}])
def test_all_metrics_wait_for_the_device_once_and_add_into_no_index(options, emulator):
    arguments = scored(DEVICE, unknown=True)
    emulator.reset()
    metrics.evaluate(*arguments, **options)
    assert emulator.counts["synchronisations"] == 1
    assert not [name for name in emulator.operations if name.startswith(("index_put", "index_add", "scatter_add"))]


@pytest.mark.parametrize("spec", ["mlknn", "ridge", "ridge:n_components=300", "bpmll:epochs=2,batch_size=700"])
def test_heavy_products_are_float32_and_never_tf32(spec, emulator):
    X, Y = numeric_data(900, 10)
    expected = make(spec).fit(X[:700], Y[:700]).predict_proba(X)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        found = make(spec, device=DEVICE).fit(X[:700], Y[:700]).predict_proba(X)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
    assert_allclose(found, expected, atol=2e-3)
    large = [dtype for dtype, sizes, _ in emulator.products if sizes[0] > 0 and sizes[1] >= 32 and sizes[2] >= 700]
    assert set(large) == {torch.float32} and {setting for *_, setting in emulator.products} == {"ieee"}


def test_autocast_changes_no_result():
    X, Y = numeric_data(700)
    expected = make("ridge").fit(X, Y).predict_proba(X)
    with torch.autocast("cpu"), torch.inference_mode():
        assert_array_equal(make("ridge").fit(X, Y).predict_proba(X), expected)


def test_auto_places_each_step_and_does_not_look_for_a_gpu_that_it_will_not_use(emulator, monkeypatch):
    X, Y = numeric_data(600)
    monkeypatch.setattr(emulated.MODULE, "is_available", lambda: pytest.fail("It looked for a GPU."))
    for spec in ALL:
        make(spec, device="auto").fit(X, Y).predict(X)
    monkeypatch.setattr(devices, "STEPS_WORTH_A_GPU", 1000)
    make("ecc", device="auto").fit(X, Y).predict(X)
    trees = make("clr", device="auto").fit(X, Y)
    trees.predict(np.where(X > 0.6, np.nan, X)), trees.predict(X[:2])
    monkeypatch.setattr(emulated.MODULE, "is_available", lambda: True)
    for work in (lambda: trees.predict(X), lambda: make("blend", device="auto").fit(X, Y)):
        emulator.reset()
        work()
        assert emulator.counts["operations"] > 20


@pytest.mark.parametrize("spec", ["default", "blend:n_estimators=10"])
def test_auto_places_a_mixture_by_the_work_of_all_its_members(spec, emulator, monkeypatch):
    X, Y = numeric_data(600)
    model = make(spec).fit(X, Y)
    expected, members = model.predict_proba(X), getattr(model, "members_", None) or {0: model.ridge_, 1: model.forest_}
    most = len(X) * max(member._cost(model._queries(X).features).steps for member in members.values())
    monkeypatch.setattr(devices, "STEPS_WORTH_A_GPU", most)
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 1 << 14)  # a chunk of the host's is too little work for a GPU
    assert_allclose(model.set_params(device="auto").predict_proba(X), expected, atol=2e-4, rtol=0)
    assert emulator.counts["operations"] > 20


def test_auto_tries_a_gpu_before_it_trusts_it(emulator, monkeypatch, caplog):
    emulator.has_kernels = False
    monkeypatch.setattr(devices, "STEPS_WORTH_A_GPU", 1)
    X, Y = numeric_data()
    assert_array_equal(ml.MLkNN().fit(X, Y).predict(X), ml.MLkNN(device="cpu").fit(X, Y).predict(X))
    assert caplog.text.count("no kernel image") == 1
    with pytest.raises(RuntimeError, match="no kernel image"):
        ml.MLkNN(device=DEVICE).fit(X, Y)


@pytest.mark.parametrize("spec", ["mlknn", "ridge", "br", "bpmll:epochs=3,hidden=2"])
def test_sparse_data_goes_to_the_device_as_it_is(spec, emulator):
    X = sp.random_array((1000, 20_000), density=1e-3, format="csr", rng=0)
    Y = X @ np.random.default_rng(0).normal(size=(20_000, 3)) > 0
    make(spec, device=DEVICE).fit(X[:200], Y[:200]).predict(X[:5])
    model = make(spec, device=DEVICE)
    emulator.reset()
    if spec == "br":  # whose trees grow on the host
        model.fit(X, Y)
    tracemalloc.start()
    (model if spec == "br" else model.fit(X, Y)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert emulator.counts["bytes to device"] < 6 * 16 * X.nnz and peak < 8 * 1000 * 20_000 / 10


def test_a_gpus_chunk_is_bounded_by_the_hosts_memory_too(emulator, monkeypatch):
    X, Y = numeric_data(1000, 20)
    model, sizes = make("br", device=DEVICE).fit(X, Y), []
    predict = model._predict
    monkeypatch.setattr(model, "_predict", lambda part: sizes.append(part.features.n_rows) or predict(part))
    monkeypatch.setattr(devices, "HOST_CHUNK_BYTES", X.nbytes)
    model.predict(X)
    assert sum(sizes) == 1000 and max(sizes) <= 250


def test_worker_processes_take_the_gpus_in_turn(emulator, monkeypatch):
    monkeypatch.setattr(emulated.MODULE, "device_count", lambda: 2)
    monkeypatch.setattr(devices._Process, "turn", None)
    monkeypatch.setattr(devices, "_is_usable", lambda gpu: True)
    for turn in range(4):
        devices.take_gpu_in_turn(turn)
        assert devices.place(None).index == devices.read_device(emulated.KIND).index == turn % 2
        assert devices.read_device(DEVICE) == DEVICE


def test_doctor_checks_every_device_against_the_cpu(run, emulator, monkeypatch):
    status, out, _ = run("doctor", "--rows", 300)
    assert not status and "Emulated" in out and "torch" in out and "differs" not in out
    monkeypatch.setattr("mltorch.methods.pairwise.divide", lambda votes, n: votes.double() / (n + (not votes.is_cpu)))
    status, out, _ = run("doctor", "--rows", 300)
    assert status == 1 and out.count("differs") == 1
    emulator.has_kernels = False
    status, out, _ = run("doctor", "--rows", 300)
    assert status == 1 and "no kernel image" in out


@contextmanager
def use_default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("spec", [spec for spec in ALL if "tune" not in spec])
def test_default_device_changes_no_result(spec):
    X, Y = mixed_data(90)
    expected = make(spec).fit(X, Y)
    with use_default_device("meta"):  # A tensor there has no values, so any use of one fails.
        model = make(spec).fit(X, Y)
        assert_array_equal(model.predict_with_scores(X), expected.predict_with_scores(X))
        assert len(model.explain(X[:2], labels=0)) == len(expected.explain(X[:2], labels=0))
        assert torch.get_default_device().type == "meta"


def test_default_device_changes_no_metric():
    scores, Y = numeric_data(40, 4, 4)
    expected = metrics.evaluate(Y, scores > 0.5, scores)
    with use_default_device("meta"):
        assert metrics.evaluate(Y, scores > 0.5, scores) == expected
        assert metrics.evaluate_top(Y, (-scores).argsort())["precision_at_3"] == pytest.approx(
            expected["precision_at_3"]
        )
        for metric in (metrics.MacroF1(4), metrics.RankingLoss(), metrics.MacroROCAUC()):
            assert metric(torch.from_numpy(scores), torch.from_numpy(Y)).item() == pytest.approx(expected[metric.key])


def test_metric_class_starts_on_the_default_gpu(gpu):
    scores, Y = numeric_data(40, 4, 4)
    with use_default_device(gpu):
        metric = metrics.MacroF1(4)
    metric.update(on(gpu, scores), on(gpu, Y))
    assert metric.compute().item() == pytest.approx(metrics.macro_f1(Y, scores >= 0.5))


def read_precision_settings():
    """Return the settings as they are, and under each value of the root setting, which shows those that inherit."""
    settings, values = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn), []
    for precision in (torch.backends.fp32_precision, "none", "ieee"):
        with torch.backends.flags(fp32_precision=precision):
            values += [precision, *(setting.fp32_precision for setting in settings)]
            with suppress(RuntimeError):  # It is unreadable while it contradicts the others.
                values.append(torch.get_float32_matmul_precision())
    return values


@pytest.mark.parametrize("root_precision", ["none", "tf32"])
@pytest.mark.parametrize("legacy_precision", [None, "high", "medium"])
@pytest.mark.parametrize(("setting_name", "precision"), [("cudnn", "none"), ("cudnn", "tf32"), ("cuda.matmul", "ieee")])
def test_fit_restores_precision_settings_exactly(root_precision, legacy_precision, setting_name, precision):
    backends = torch.backends
    try:
        if legacy_precision:
            torch.set_float32_matmul_precision(legacy_precision)
        attrgetter(setting_name)(backends).fp32_precision = precision
        expected = read_precision_settings()
        with backends.flags(fp32_precision=root_precision):
            make("mlknn").fit(*numeric_data(30))
            assert backends.fp32_precision == root_precision
        assert read_precision_settings() == expected
    finally:
        torch.set_float32_matmul_precision("highest")
        for setting in (backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul):
            setting.fp32_precision = "none"
