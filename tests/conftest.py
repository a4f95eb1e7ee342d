import os
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from mltorch.cli import app, display
from mltorch.runtime import devices
from tests import emulated

settings.register_profile(
    "quick", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

SHARED = Path(os.environ.get("MLTORCH_SHARED", Path(__file__).parents[2] / "shared")).resolve()


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        stop = pytest.fail if os.environ.get("MLTORCH_REQUIRE_SHARED") else pytest.skip
        stop(f"The public datasets and Mulan's results are not in {SHARED}; set MLTORCH_SHARED.")
    return SHARED


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    """A dataset asked for by name is looked for in an empty folder, so no test can reach the network."""
    monkeypatch.setenv("MLTORCH_DATA", str(tmp_path / "no-data"))
    monkeypatch.setenv("MLTORCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, 80 columns wide. Returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(display.console, "_width", 80)
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["mltorch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            app.main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def emulator(monkeypatch):
    """The emulated device, as the machine's GPU."""
    monkeypatch.setattr(devices, "GPU", emulated.KIND)
    monkeypatch.setattr(emulated.MODULE, "is_available", lambda: True)
    devices._is_usable.cache_clear()
    with emulated.Emulator() as mode:
        yield mode


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    """Each GPU to test on. TF32 is on, as many users have it."""
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    elif not torch.cuda.is_available():
        pytest.skip("There is no CUDA device.")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield emulated.DEVICE if request.param == "emulated" else torch.device("cuda", 0)
    assert torch.get_float32_matmul_precision() == "high"
    torch.set_float32_matmul_precision(before)
