"""Text columns: their terms, the methods on them, odd texts, and pretrained encoders."""

import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import cosine_similarity

from mltorch import AutoClassifier, BRkNN, compare, load_model, metrics, save_model
from mltorch.columns.encoder_spec import EncoderSpec
from mltorch.datasets import Dataset, load, make_synthetic_text
from mltorch.features import embedding
from mltorch.features.text import EVERYTHING, PRESENCE, WORDS, Detail, Vocabulary
from mltorch.features.tokens import Tokens
from tests.helpers import make

DATA = make_synthetic_text(400)
TEXTS, Y = DATA.X["text"].tolist(), DATA.Y
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def learn(texts, detail):
    return Vocabulary.learn(pa.array(texts, pa.large_string()), detail)


def test_the_features_are_scikit_learns_tf_idf():
    vocabulary, found = learn(TEXTS[:300], EVERYTHING)
    recipes = {"token_pattern": r"[^\W_]+|\S", "ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (3, 5)}
    theirs = [TfidfVectorizer(min_df=2, sublinear_tf=True, **own).fit(TEXTS[:300]).transform(TEXTS) for own in recipes]
    expected = sum((own @ own[:300].T).toarray() for own in theirs) / 2
    assert vocabulary.width == len(vocabulary.names()) == sum(own.shape[1] for own in theirs) + 1
    assert_allclose((vocabulary.transform(pa.array(TEXTS)) @ found.T).toarray(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't  STOP!😀", ["don", "'", "t", "stop", "!", "😀"]),
        ("cafe\u0301 ПРИВЕТ", ["café", "привет"]),
        ("我爱NLP。", ["我", "爱", "nlp", "。"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("ไทย مَرْحَبًا", ["ไ", "ท", "ย", "مَرْحَبًا"]),
    ],
)
def test_words_in_any_script(text, words):
    tokens = Tokens.of(pa.array([text]))
    assert [tokens.words[at] for at in tokens.sequence] == words


@given(
    st.lists(st.none() | st.text("ab c.我é\n", max_size=12), min_size=1, max_size=12),
    st.sampled_from([PRESENCE, WORDS, EVERYTHING]),
)
@settings(max_examples=80)
def test_any_texts_are_encoded_alike_in_training_and_later_whatever_their_order(texts, detail):
    vocabulary, found = learn(texts, detail)
    assert_allclose(vocabulary.transform(pa.array(texts, pa.string())).toarray(), found.toarray(), atol=1e-6)
    assert learn(texts[::-1], detail)[0].names() == vocabulary.names()
    assert detail == PRESENCE or np.allclose((found * found).sum(axis=1), 1, atol=1e-5)


def test_the_vocabulary_is_bounded_and_keeps_the_commonest_terms():
    vocabulary = learn(["a b c", "a b c", "a b d", "a d"], Detail(2, 1, 3))[0]
    assert vocabulary.names()[:3] == ["a", "b", "a b"] and vocabulary.width == 7


@pytest.mark.parametrize("alphabet", ["的一是不了人我在有他这中大来上国", "กขคงจฉชซญดตถทธนบ", "абвгдежзиклмнопр"])
def test_the_default_learns_words_that_no_space_sets_apart(alphabet):
    rng, signs = np.random.default_rng(0), np.array(list(alphabet))
    labels, keys = rng.random((500, 3)) < 0.4, ["".join(rng.choice(signs, 4)) for _ in range(3)]
    texts = [
        "".join("".join(rng.choice(signs, 6)) + key * bool(has) for key, has in zip(keys, row, strict=True))
        for row in labels
    ]
    assert metrics.micro_f1(labels[400:], make("default").fit(texts[:400], labels[:400]).predict(texts[400:])) > 0.95


def test_neighbours_are_the_nearest_by_cosine_and_an_empty_text_is_near_none():
    texts, labels = [*TEXTS[:200], ""], np.eye(201)
    points = TfidfVectorizer(min_df=2, sublinear_tf=True, token_pattern=r"[^\W_]+|\S").fit(texts)
    similar = cosine_similarity(points.transform(TEXTS[200:]), points.transform(texts))
    chosen = BRkNN(1).fit(texts, labels).predict(TEXTS[200:]).argmax(axis=1)
    assert_allclose(similar[np.arange(200), chosen], similar.max(axis=1), atol=1e-5)


def test_several_texts_work_beside_numbers_and_categories():
    rng = np.random.default_rng(0)
    frame = DATA.X.assign(other=TEXTS[::-1], size=rng.lognormal(size=400), kind=rng.choice(["a", "b", "c"], 400))
    labels = np.column_stack([Y[:, 0], Y[::-1, 1], abs(np.log(frame["size"])) > 0.8, frame["kind"] == "b"])
    scores = make("default").fit(frame[:300], labels[:300]).predict_proba(frame[300:])
    assert metrics.label_report(labels[300:], scores > 0.5, scores)["roc_auc"].min() > 0.9


def test_odd_texts_get_a_sensible_answer():
    model = make("default").fit([*TEXTS, "the handle " + "x" * 10_000_000], np.vstack([Y, [0, 0, 0, 1, 0]]))
    predictions, scores = model.predict_with_scores(["", None, "zzzq ฮฮฮ", "of and or", " ".join([TEXTS[0]] * 100_000)])
    assert_array_equal(scores[[0, 0]], scores[1:3])
    assert scores[:3].max() < 0.5 and (predictions[:4].sum(axis=1) == 1).all()
    assert_array_equal(predictions[4], Y[0])
    nothing_repeats = make("default").fit([f"{chr(0x4E00 + row)}" for row in range(400)], Y).predict_proba(["new"])
    assert_allclose(nothing_repeats[0], Y.mean(axis=0), atol=0.05)


def test_the_commands_tag_text_and_show_the_baseline(run):
    DATA.X.assign(tags=[";".join(np.compress(row, DATA.label_names)) for row in Y]).to_csv("t.csv", index=False)
    assert "Members: " in run("train", "t.csv", "--tags", "tags", "--tune-for", "macro_f1", "-o", "m.mltorch")[1]
    assert load_model("m.mltorch").tune_for == "macro_f1"
    lines = run("predict", "m.mltorch", "t.csv")[1].splitlines()[1:]
    assert metrics.micro_f1(load("t.csv", tags="tags").Y, [line.strip('"').split(";") for line in lines]) > 0.9
    assert "Baseline micro F1" in run("info", "t.csv", "--tags", "tags")[1]
    assert "(no features)" in run("compare", "t.csv", "--tags", "tags", "--methods", "linear", "--folds", 2)[1]


def test_the_baseline_is_the_best_constant_answer():
    constants = [np.tile(np.array(own), (400, 1)) for own in np.ndindex(*[2] * Y.shape[1])]
    assert DATA.describe()["baseline_micro_f1"] == pytest.approx(
        max(f1_score(Y, own, average="micro") for own in constants)
    )
    study = compare(
        Dataset(np.zeros((400, 1)), Y), [DummyClassifier()], folds=3, metrics=["micro_roc_auc", "ranking_loss"]
    )
    baseline = study.settings["datasets"]["data"]["baseline"]
    assert baseline["micro_roc_auc"] == pytest.approx(study["micro_roc_auc"].mean())
    assert baseline["ranking_loss"] < study["ranking_loss"].mean()  # the frequencies are not its best ranking


def test_reuters_from_the_raw_file(shared):
    train = load(shared / "applied" / "reuters" / "train.csv.gz", tags="topics")
    study = compare(
        train,
        "default",
        test=load(train.files[0].with_name("test.csv.gz"), tags="topics", like=train),
        metrics=["micro_f1"],
    )
    assert study["micro_f1"].item() >= 0.89


@pytest.fixture(scope="module")
def encoder():
    try:
        return embedding.Embedding.named(ENCODER)
    except ValueError as error:
        pytest.skip(str(error))


def test_an_encoder_knows_words_that_training_lacks_and_the_file_records_it(encoder, tmp_path, monkeypatch):
    model = AutoClassifier(encoder=ENCODER, random_state=0).fit(TEXTS, Y)
    unseen = ["Courier lost my shipment", "Overcharged on the bill", "Cannot sign on: forgotten credentials"]
    assert [DATA.label_names[at] for at in model.predict_proba(unseen).argmax(axis=1)] == [
        "delivery",
        "billing",
        "account",
    ]
    save_model(model, tmp_path / "m")
    monkeypatch.setattr(embedding, "_download", lambda *_: pytest.fail("Loading a model started a download."))
    loaded = load_model(tmp_path / "m")
    assert loaded.schema_.texts[0][1] == encoder and (len(encoder.revision), encoder.width) == (40, 384)
    assert_allclose(loaded.predict_proba([*unseen, ""]), model.predict_proba([*unseen, ""]), atol=1e-5)
    loaded.schema_.texts[0][1].revision = "0" * 40
    with pytest.raises(ValueError, match="is not on this machine"):
        loaded.predict(unseen)


def test_an_encoders_folder_may_move_but_not_change(encoder, tmp_path):
    embedding._load(encoder.name, encoder.revision).save(str(tmp_path / "here"))
    model = make("mlknn").fit(DATA.with_encoder(tmp_path / "here").X[:60], Y[:60])
    expected = model.predict_proba(DATA.X[60:70])
    save_model(model, tmp_path / "m")
    shutil.move(tmp_path / "here", tmp_path / "there")
    embedding._load.cache_clear()
    with pytest.raises(ValueError, match="is gone or has changed"):
        load_model(tmp_path / "m").predict(DATA.X[:1])
    assert_array_equal(load_model(tmp_path / "m", encoder=tmp_path / "there").predict_proba(DATA.X[60:70]), expected)
    (tmp_path / "there" / "notes.txt").write_text("changed")
    with pytest.raises(ValueError, match="is not that"):
        load_model(tmp_path / "m", encoder=tmp_path / "there")


def test_a_study_embeds_each_text_once(encoder, monkeypatch):
    model, seen = embedding._load(encoder.name, encoder.revision), []
    encode = model.encode
    monkeypatch.setattr(model, "encode", lambda texts, **options: seen.extend(texts) or encode(texts, **options))
    data = Dataset(DATA.X[:90], Y[:90])
    for methods, options in (("mlknn:k=3,ridge", {"encoder": ENCODER}), (f"linear:encoder={ENCODER}", {})):
        seen.clear()
        study = compare(data, methods, folds=3, metrics=["macro_roc_auc"], on_error="raise", **options)
        assert sorted(set(seen) - {"a"}) == sorted(set(TEXTS[:90])) and len(seen) <= 91
        assert study["macro_roc_auc"].mean() > 0.75


def test_an_encoder_needs_text_and_a_folder_that_holds_a_model(tmp_path):
    with pytest.raises(ValueError, match="no column holds free text"):
        load("synthetic", encoder=ENCODER)
    with pytest.raises(ValueError, match="no column holds free text"):
        AutoClassifier(encoder=ENCODER).fit(pd.DataFrame({"x": [0.5, 1.5]}), np.eye(2))
    with pytest.raises(ValueError, match="does not hold a sentence-transformers model"):
        AutoClassifier(encoder=tmp_path).fit(TEXTS, Y)


def test_encoder_ignores_the_callers_torch_settings(encoder):
    texts = pa.array(TEXTS[:5])
    expected = encoder.transform(texts)
    embedding._load.cache_clear()
    with torch.autocast("cpu"), torch.device("meta"):
        assert_array_equal(encoder.transform(texts), expected)


def test_bfloat16_checkpoint_runs_in_float32(encoder, tmp_path):
    deepcopy(embedding._load(encoder.name, encoder.revision)).bfloat16().save(str(tmp_path))
    local_encoder = embedding.Embedding.named(tmp_path)
    parameters = embedding._load(local_encoder.name, local_encoder.revision).parameters()
    assert {parameter.dtype for parameter in parameters} == {torch.float32}
    single_vector = local_encoder.transform(pa.array(TEXTS[:1]))
    assert_allclose(local_encoder.transform(pa.array(TEXTS[:9]))[:1], single_vector, atol=1e-6)


def test_prefix_is_put_before_every_nonempty_text(encoder):
    prefixed_encoder = embedding.Embedding.named(EncoderSpec(ENCODER, "query: "))
    expected = encoder.transform(pa.array([f"query: {TEXTS[0]}", ""]))
    assert_allclose(prefixed_encoder.transform(pa.array([TEXTS[0], ""])), expected, atol=1e-6)


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_hub_encoder_loads_from_a_copy_of_its_commit(encoder, tmp_path, monkeypatch, has_fingerprint):
    model = make("mlknn").fit(DATA.with_encoder(ENCODER).X[:30], Y[:30])
    expected = model.predict_proba(DATA.X[30:35])
    if not has_fingerprint:  # As in an older model file.
        model.schema_.texts[0][0].fingerprint = None
    save_model(model, tmp_path / "m")
    snapshot = Path(try_to_load_from_cache(ENCODER, "config.json", revision=encoder.revision)).parent
    directory = shutil.copytree(snapshot, tmp_path / ("copy" if has_fingerprint else encoder.revision))
    modified_model, open_encoder = deepcopy(embedding._load(encoder.name, encoder.revision)), embedding._open
    list(modified_model.parameters())[5].data *= 1.01
    modified_model.save(str(tmp_path / "fine-tuned"))

    def open_directory(name, **options):
        assert Path(name).is_dir()
        return open_encoder(name, **options)

    monkeypatch.setattr(embedding, "_open", open_directory)
    embedding._load.cache_clear()
    loaded = load_model(tmp_path / "m", encoder=directory)
    assert_allclose(loaded.predict_proba(DATA.X[30:35]), expected)
    save_model(loaded, tmp_path / "m")
    assert load_model(tmp_path / "m").schema_.texts[0][0] == encoder
    with pytest.raises(ValueError, match="is not that"):
        load_model(tmp_path / "m", encoder=tmp_path / "fine-tuned")
