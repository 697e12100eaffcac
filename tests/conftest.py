import os
from fnmatch import fnmatchcase

import pytest
from samples import PROJECT, draw_photos


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: is left out of `make test-quick`")


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    lines = (PROJECT / "tests/slow.txt").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    for item in items:
        name = f"{item.path.parent.name}/{item.path.name}::{item.originalname}"
        matches = [each for each in patterns if fnmatchcase(name, each.removeprefix("!"))]
        if "real_data" in item.fixturenames or (matches and not matches[-1].startswith("!")):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("NUDG_CACHE", "NUDG_DATA", "HF_DATASETS_CACHE"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        yield


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUDG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three domains of three classes, 12 images each. Tests must not change it."""
    return draw_photos(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a real data set under NUDG_TEST_DATA or ../shared/data, or skips the test."""
    folder = PROJECT / (os.environ.get("NUDG_TEST_DATA") or "../shared/data")

    def find(name):
        path = folder.resolve() / name
        if not path.exists():
            pytest.skip(f"needs {name} in the folder NUDG_TEST_DATA")
        return path

    return find
