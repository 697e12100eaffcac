import dataclasses
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from pathlib import Path
from unittest import mock

import datasets
import pytest
from samples import catalog_of, cli, picture, refusal
from torchvision.datasets import MNIST

from nudg.data.benchmarks import downloading
from nudg.data.benchmarks.known import BENCHMARKS


def jpeg(seed):
    picture(seed).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, links=()):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, destination in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, destination
            archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def tree(top, domains):
    return {
        f"{top}{domain}/{label}/1.jpg": jpeg([place, len(label)])
        for place, domain in enumerate(domains)
        for label in ("ox", "cat")
    }


def counts(name):
    return catalog_of(name, data_dir="data").counts("domain", "label")


def one_of_each(name):
    return {domain: {"cat": 1, "ox": 1} for domain in BENCHMARKS[name].domains}


@pytest.fixture
def serve(monkeypatch):
    """Point a benchmark at a loopback server, which gives each request the next of these answers."""
    answers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("nudg.data.benchmarks.transfer.time", mock.Mock())

    def point(name, *responses):
        answers.extend((200, item, len(item)) if isinstance(item, bytes) else item for item in responses)
        origin = downloading.ORIGINS[name]
        urls = [f"http://127.0.0.1:{server.server_port}/{url.rpartition('/')[2]}" for url in origin.archives]
        monkeypatch.setitem(downloading.ORIGINS, name, dataclasses.replace(origin, archives=urls))

    yield point
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("name", "top", "pack"),
    [
        ("pacs", "kfold/", zipped),
        ("office-home", "OfficeHomeDataset_10072016/", zipped),
        ("vlcs", "VLCS/", tarred),
    ],
)
def test_a_download_survives_an_error_and_a_cut_connection(serve, name, top, pack):
    archive = pack(tree(top, BENCHMARKS[name].domains))
    serve(name, (503, b"", 0), (200, archive[:100], len(archive)), archive)
    assert downloading.ORIGINS[name].terms in cli("download", name, "--data-dir", "data").stderr
    assert counts(name) == one_of_each(name)
    assert [path.name for path in Path("data").iterdir()] == [BENCHMARKS[name].folder]
    assert "there already" in cli("download", name, "--data-dir", "data").stderr


@pytest.mark.parametrize(
    ("responses", "cause"),
    [
        ([(404, b"", 0)] * 3, "404"),
        ([b"<!DOCTYPE html><title>Quota exceeded</title>"], "Quota exceeded"),
        ([zipped({"a": b"b"})[:30]], "damaged"),
    ],
)
def test_a_failed_download_names_its_true_cause(serve, responses, cause):
    serve("pacs", *responses)
    message = cli("download", "pacs", "--data-dir", "data", status=1).stderr
    assert cause in message
    assert "--hub" in message
    assert not Path("data/PACS").exists()


def test_domainnet_from_six_archives_and_a_list_of_duplicates():
    sources = [Path("domain_net_duplicates.txt")]
    sources[0].write_bytes(b"\xef\xbb\xbfreal/ox/2.jpg\r\n\r\n")
    for domain in BENCHMARKS["domainnet"].domains:
        sources.append(Path(f"{domain}.zip"))
        sources[-1].write_bytes(
            zipped(tree("", [domain]) | ({"real/ox/2.jpg": jpeg(5)} if domain == "real" else {}))
        )
    assert "repeat --from" in refusal("download", "domainnet", "--data-dir", "data", "--from", sources[1])
    cli(
        "download",
        "domainnet",
        "--data-dir",
        "data",
        *(word for source in sources for word in ("--from", source)),
    )
    assert counts("domainnet") == one_of_each("domainnet")


def test_terra_incognita_keeps_four_locations_and_ten_classes(serve):
    places, seen = [38, 46, 7, 100], [(0, 1), (0, 2), (1, 1), (2, 1), (3, 3)]
    annotations = {
        "images": [
            {"id": str(index), "file_name": f"{index}.jpg", "location": place}
            for index, place in enumerate(places)
        ],
        "annotations": [{"image_id": str(image), "category_id": category} for image, category in seen],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "car"}],
    }
    images = tarred({f"eccv_18_all_images_sm/{index}.jpg": jpeg(index) for index in range(4)})
    serve(
        "terra-incognita",
        images,
        tarred({"eccv_18_annotation_files/train_annotations.json": json.dumps(annotations).encode()}),
    )
    cli("download", "terra-incognita", "--data-dir", "data")
    assert counts("terra-incognita") == {"location_38": {"cat": 1, "dog": 1}, "location_46": {"cat": 1}}


@pytest.fixture
def small_mnist(monkeypatch):
    """Makes b"1" to b"4" the four files of MNIST."""
    for number, name in enumerate(downloading.CHECKSUMS, 1):
        monkeypatch.setitem(downloading.CHECKSUMS, name, hashlib.md5(b"%d" % number).hexdigest())


@pytest.mark.usefixtures("small_mnist")
def test_mnist_is_four_plain_files_and_a_wrong_one_is_fetched_again(serve):
    serve("rotated-mnist", b"1", b"2", b"wrong", b"3", b"4")
    cli("download", "rotated-mnist", "--data-dir", "data", status=1)
    cli("download", "rotated-mnist", "--data-dir", "data")
    assert Path("data/MNIST/raw/t10k-images-idx3-ubyte.gz").read_bytes() == b"3"


def test_a_file_without_its_published_checksum_is_not_kept(serve):
    serve("rotated-mnist", b"wrong")
    assert "published checksum" in cli("download", "rotated-mnist", "--data-dir", "data", status=1).stderr
    assert not list(Path("data").rglob("*ubyte*"))


def test_the_checksums_are_torchvisions_and_every_address_is_https():
    assert dict(MNIST.resources) == downloading.CHECKSUMS
    assert {url[:8] for origin in downloading.ORIGINS.values() for url in origin.archives} == {"https://"}


@pytest.mark.parametrize("page", [b"<!DOCTYPE html>", b"\xef\xbb\xbf\n<HTML>", b"<!-- a proxy --><head>"])
def test_a_web_page_is_no_data_of_any_kind(serve, page):
    serve("rotated-mnist", page + b"<title>Sign in</title>")
    assert "titled 'Sign in'" in cli("download", "rotated-mnist", "--data-dir", "data", status=1).stderr
    for name in ("t10k-images-idx3-ubyte.gz", "duplicates.txt"):
        Path(name).write_bytes(page)
        assert "web page" in refusal("download", "rotated-mnist", "--data-dir", "data", "--from", name)
    assert not list(Path("data").rglob("*ubyte*"))


def test_waterbirds_from_its_archive_or_the_hub(monkeypatch):
    metadata = b"img_id,img_filename,y,split,place\n1,a/1.jpg,0,0,1\n2,a/2.jpg,1,0,1\n"
    files = {"metadata.csv": metadata, "a/1.jpg": jpeg(1), "a/2.jpg": jpeg(2)}
    Path("birds.tar.gz").write_bytes(
        tarred({f"waterbird_complete95_forest2water2/{name}": data for name, data in files.items()})
    )
    cli("download", "waterbirds", "--data-dir", "archive", "--from", "birds.tar.gz")
    part = datasets.Dataset.from_dict({"image": [jpeg(1), jpeg(2)], "label": [0, 1], "place": [1, 1]})
    monkeypatch.setattr(
        datasets, "load_dataset", {"grodino/waterbirds": {"train": part, "test": part.select([])}}.get
    )
    cli("download", "waterbirds", "--data-dir", "hub")
    for folder in ("archive", "hub"):
        assert catalog_of("waterbirds", data_dir=folder).counts("split", "group") == {
            "train": {"landbird on water": 1, "waterbird on water": 1}
        }


def test_a_hub_copy_with_numbered_domains(monkeypatch):
    rows = {
        "image": [jpeg(index) for index in range(12)],
        "label": ["cat", "ox"] * 6,
        "domain": sorted([*range(6)] * 2),
    }
    monkeypatch.setattr(
        datasets, "load_dataset", {"wltjr1007/DomainNet": {"train": datasets.Dataset.from_dict(rows)}}.get
    )
    cli("download", "domainnet", "--data-dir", "data", "--hub")
    assert counts("domainnet") == one_of_each("domainnet")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../../../escaped", "..\\..\\..\\escaped", "{here}/escaped"])
def test_an_archive_cannot_write_outside_its_folder(pack, name, tmp_path):
    Path("bad").write_bytes(pack({name.format(here=tmp_path): b"x"}))
    assert "points outside" in refusal("download", "pacs", "--data-dir", "data", "--from", "bad")
    assert not list(tmp_path.rglob("escaped"))


def test_nor_through_a_link(tmp_path):
    Path("bad").write_bytes(tarred({"door/escaped": b"x"}, links=[("door", str(tmp_path))]))
    refusal("download", "pacs", "--data-dir", "data", "--from", "bad")
    assert not (tmp_path / "escaped").exists()
