"""Backbones from a stand-in for the Hugging Face hub, on this machine."""

import hashlib
import http.server
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import transformers
from backbones import image_text_backbone

from nudg.base.errors import UsageError
from nudg.models.backbones import repository
from nudg.models.backbones.lookup import embed_texts, fetch_backbone, reads_text, weights_version

NAME, REVISION = "hf:lab/net", "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a small SigLIP. `faults` has a status and the hub's code for an error, by a file's name."""
    folder = Path(image_text_backbone("siglip"))
    transformers.SiglipImageProcessor().save_pretrained(folder)
    hub = SimpleNamespace(asked=[], faults={}, cache=tmp_path / "hub/models--lab--net")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            hub.asked.append((file := folder / self.path.rpartition("/")[2]).name)
            status, code = hub.faults.get(file.name, (200, "") if file.is_file() else (404, "EntryNotFound"))
            content = file.read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    huggingface_hub.close_session()  # A new one reads `no_proxy`.
    yield hub
    repository._snapshot.cache_clear()
    server.shutdown()
    server.server_close()


def as_a_new_process(hub):
    repository._snapshot.cache_clear()
    hub.asked.clear()


@pytest.mark.parametrize("knows_what_is_absent", [True, False])
def test_a_cached_backbone_asks_no_server(hub, knows_what_is_absent):
    version = weights_version(NAME)
    assert "model.safetensors" in hub.asked
    if not knows_what_is_absent:  # As `hf download` leaves the cache.
        shutil.rmtree(hub.cache / ".no_exist")
    as_a_new_process(hub)
    assert (weights_version(NAME), reads_text(NAME), fetch_backbone(NAME, 16).width) == (version, True, 16)
    assert embed_texts(NAME, [["a cup"]])[0].shape == (16,)
    assert not hub.asked


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json", "preprocessor_config.json"])
def test_a_hub_that_does_not_answer_has_not_said_that_a_file_is_absent(hub, file):
    huggingface_hub.hf_hub_download("lab/net", "model.safetensors")
    hub.faults[file] = 503, ""
    with pytest.raises(UsageError, match="connection"):
        reads_text(NAME)
    hub.faults.clear()
    as_a_new_process(hub)
    assert reads_text(NAME)
    assert weights_version(NAME) == weights_version(str(Path("backbone").resolve()))


def test_offline_mode_names_what_the_cache_lacks(hub, monkeypatch, caplog):
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("lab/net", file)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert not reads_text(NAME)
    assert "without tokenizer.json" in caplog.text


@pytest.mark.parametrize(("code", "cause"), [("GatedRepo", "is gated"), ("RepoNotFound", "private")])
def test_a_closed_model_asks_for_logging_in(hub, code, cause):
    hub.faults["config.json"] = 401, code
    with pytest.raises(UsageError, match=f"{cause}.*hf auth login"):
        fetch_backbone(NAME, 16)
