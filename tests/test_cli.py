import shlex
import shutil
import subprocess
import sys

import pytest

from mltorch import compare, load_model
from mltorch.datasets import make_synthetic, save_arff
from tests.helpers import run_cli


def test_help_loads_no_heavy_library():
    script = "import sys; from mltorch.cli import app; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_compare_prints_means_and_marks_the_best_within_80_columns(run):
    save_arff(make_synthetic(90, random_state=5), "[red]other.arff")
    status, out, _ = run(
        "compare",
        "synthetic",
        "[red]other.arff",
        "--methods",
        "br,lp,cc,clr,mlknn:k=12,smoothing=2",
        "--folds",
        3,
        "--baseline",
        "br",
    )
    summary = compare("synthetic", "br,mlknn:k=12,smoothing=2", folds=3).summary()["hamming_loss"].to_numpy()
    assert status == 0 and max(map(len, out.splitlines())) <= 80
    assert " {:.4f} ± {:.4f}".format(*summary[0]) in out and "*{:.4f} ± {:.4f}".format(*summary[1]) in out
    assert "[red]other" in out and "Average ranks over 2 datasets" in out and "Fit (s)" in out


def test_a_failed_method_sets_the_exit_status(run):
    status, out, errors = run("compare", "synthetic", "--methods", "br,mlknn:k=9999", "--folds", 2, "--metrics", "all")
    assert status == 1 and "failed" in out and "nDCG@5" in out and "Failed: mlknn:k=9999 on synthetic" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare synthetic --methods br,rakle", "Unknown method 'rakle'. Did you mean 'rakel'"),
        ("compare synthetic --device cuda:9", "CUDA devices"),
        ("compare synthetic --base tree --methods br", "base must be one of"),
        ("compare synthetic --baseline nope", "--baseline must be one of"),
        ("compare synthetic --export a.xlsx", "must be one of '.csv'"),
        ("compare cut.arff", "cut.arff: line 32: the row ends early"),
        ("compare results.csv --labels y --out .", "is also an input"),
        ("info nowhere.csv", "There is no file nowhere.csv"),
        ("train results.csv --labels y -o results.csv", "is also an input"),
        ("predict cut.arff results.csv", "is not an mltorch model"),
        ("reproduce mcml --datasets flags", "A dataset of this paper must be one of"),
        ("reproduce domains", "None of the datasets could be had"),
    ],
)
def test_bad_input_is_one_clear_error(run, tmp_path, arguments, message):
    save_arff(make_synthetic(2), tmp_path / "cut.arff")
    (tmp_path / "cut.arff").write_text((tmp_path / "cut.arff").read_text()[:-20])
    (tmp_path / "results.csv").write_text("x,y\n1,0\n")
    status = run(*arguments.split())[0]
    assert status.startswith("Error: ") and message in status


def test_a_test_file_takes_the_training_files_types_and_spelling(run, tmp_path):
    (tmp_path / "train.csv").write_text("size,colour,tags\n" + "S,Red,Hot\n38,Blue,Cold\nM,Red,Hot\n" * 9)
    (tmp_path / "test.csv").write_text("COLOUR,size,tags\nblue,38,cold\nRED,S,hot\nBlue,38,Cold\n")
    line = "compare train.csv --tags tags --test test.csv --methods br --metrics subset_accuracy"
    status, out, _ = run(*line.split())
    assert status == 0 and "2 labels" in out and "1.0000" in out


def test_an_error_has_no_traceback():
    done = run_cli("info", "nowhere.csv")
    assert (done.returncode, done.stderr) == (1, "Error: There is no file nowhere.csv.\n")


def test_info_and_train(run, tmp_path):
    status, out, _ = run("info", "synthetic", "--plots", "plots")
    assert status == 0 and f"{make_synthetic().Y.sum(axis=1).mean():.3f}" in out
    assert [path.read_bytes()[1:4] for path in (tmp_path / "plots").iterdir()] == [b"PNG"] * 2
    assert run("train", "synthetic", "-o", "model")[0] == 0
    assert type(load_model("model")).__name__ == "AutoClassifier"


def test_reproduce_names_what_is_missing_and_goes_on(run, shared, tmp_path):
    shutil.copytree(shared / "datasets" / "emotions", tmp_path / "data" / "emotions", copy_function=shutil.copyfile)
    (tmp_path / "data" / "emotions").chmod(0o755)
    status, out, _ = run("reproduce", "domains", "--datasets", "emotions,mediamill", "--data-dir", "data")
    assert status == 0 and "Missing: mediamill" in out and "1.868" in out
    assert len(list((tmp_path / "domains-charts").glob("*.png"))) == 9
    status, out, _ = run("reproduce", "mcml", "--datasets", "emotions", "--data-dir", "data")
    assert status == 0 and out.count("0.2550±0.0181") == 2 and "0.2249±0.0282" in out


def test_repeated_list_options_accumulate(run, tmp_path):
    (tmp_path / "rows.csv").write_text("a,x,b,c\n" + "1,0.5,0,1\n0,0.7,1,0\n" * 5)
    assert run(*shlex.split("train rows.csv --labels first:1 --labels b,c --method br --method br -o model"))[0] == 0
    assert load_model("model").label_names_ == ["a", "b", "c"]
    options = "--methods br --methods=lp --metrics micro_f1 --metrics hamming_loss --folds 2"
    status, output, _ = run(*shlex.split(f"compare {options} -- synthetic"))
    assert status == 0 and all(name in output for name in ("br", "lp", "Micro F1", "Hamming loss"))


@pytest.mark.parametrize(
    "arguments",
    [
        "compare synthetic --folds 2 --folds 3",
        "train synthetic -o a --out b",
        "info synthetic --merge-rows --no-merge-rows",
        "predict model rows.csv --skip-rows 1 --skip-rows=2",
    ],
)
def test_conflicting_values_of_an_option_are_refused(run, arguments):
    status, _, errors = run(*shlex.split(arguments))
    assert status == 2 and "takes one value" in errors
