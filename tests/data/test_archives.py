"""An archive is read as the folder in it."""

import os
import random
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import pytest
from layouts import rows, summary, write
from samples import catalog_of, picture, refusal, save

from nudg.data.sources import archives

TREE = "{lab,shop}/{cat,dog}/{1,2}.jpg"


def kept(cache):
    return [entry for entry in (cache / "archives").iterdir() if entry.is_dir()]


@pytest.mark.parametrize("form", ["zip", "gztar", "tar"])
@pytest.mark.parametrize("inside", ["data", "."])
def test_an_archive_gives_its_folders_catalog(form, inside):
    data = write(TREE)
    catalog = catalog_of(shutil.make_archive("pets", form, data if inside == "." else ".", inside))
    assert (catalog.name, catalog.fingerprint) == ("pets", catalog_of(data).fingerprint)


def test_an_archive_with_a_table_takes_the_tables_flags():
    write("{big,small}/{1..4}.jpg", {"labels.csv": rows("id,label", "{1..4}", "cat dog")})
    assert summary(shutil.make_archive("pets", "zip", ".", "data"), image_root="small") == "4: cat dog"


def test_it_is_unpacked_once_touched_at_each_use_and_again_when_it_changes(cold_cache):
    archive = shutil.make_archive("pets", "zip", write(TREE))
    catalog_of(archive)
    (folder,) = kept(cold_cache)
    os.utime(folder, (0, 0))
    with mock.patch.object(archives, "unpack", side_effect=AssertionError):
        assert len(catalog_of(archive)) == 8
    assert folder.stat().st_mtime > 0
    shutil.make_archive("pets", "zip", write("lab/cat/3.jpg"))
    assert len(catalog_of(archive)) == 9


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut", "damaged"), ("MAX_FILES", "limit"), ("MAX_UNPACKED_BYTES", "limit"), ("disk", "are free")],
)
def test_an_archive_that_cannot_be_unpacked_leaves_nothing(form, fault, cause, cold_cache, monkeypatch):
    archive = Path(shutil.make_archive("pets", form, write(TREE)))
    if fault == "cut":
        archive.write_bytes(archive.read_bytes()[:-500])
    elif fault == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=1000))
    else:
        monkeypatch.setattr(archives, fault, 5)
    assert cause in refusal("inspect", archive)
    assert not kept(cold_cache)


def test_a_name_that_leads_out_of_the_folder_is_refused(cold_cache):
    with zipfile.ZipFile("pets.zip", "w") as archive:
        archive.writestr("../cat/1.jpg", "")
    assert "outside" in refusal("inspect", "pets.zip")
    assert not kept(cold_cache)


def test_links_are_left_out_with_a_warning(caplog):
    data = write(TREE)
    (data / "lab/cat/link.jpg").symlink_to("1.jpg")
    with tarfile.open("pets.tgz", "w:gz") as archive:
        archive.add(data)
    assert len(catalog_of("pets.tgz")) == 8
    assert "1 links" in caplog.text


def test_accents_in_a_zip_that_does_not_mark_its_encoding():
    archive = Path(shutil.make_archive("pets", "zip", write("{cafXX,tea}/1.jpg")))
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert summary(archive) == "2: café tea"


def unmarked_zip(classes, encoding, has_unicode_field=False):
    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile("parts.zip", "w") as archive:
        for label in classes.split():
            member = Member(f"{label}/1.png")
            if has_unicode_field:
                field = struct.pack("<BI", 1, zlib.crc32(member.filename.encode(encoding)))
                field += member.filename.encode()
                member.extra = struct.pack("<HHHHH", 0xCAFE, 2, 0, 0x7075, len(field)) + field
            archive.writestr(member, save(picture([*label.encode()]), Path("1.png")).read_bytes())
    return "parts.zip"


@pytest.mark.parametrize(
    ("classes", "encoding"),
    [
        ("凹坑 划痕 正常", "gbk"),
        ("不良品 良品 表", "cp932"),  # The last ends in the byte of a backslash.
        ("кошки собаки", "cp866"),
        ("불량 정상", "cp949"),
        ("niño árbol", "cp437"),
        ("limão maçã", "cp850"),
    ],
)
def test_names_in_a_code_page(classes, encoding):
    assert catalog_of(unmarked_zip(classes, encoding)).classes == classes.split()


def test_names_too_short_to_tell_need_the_unicode_field():
    assert "encoding" in refusal("inspect", unmarked_zip("狗 猫", "gbk"))
    assert catalog_of(unmarked_zip("狗 猫", "gbk", has_unicode_field=True)).classes == ["狗", "猫"]


def test_a_tar_whose_first_name_begins_as_a_zip_does():
    with tarfile.open("pets.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(write(TREE), "PKU")
    assert len(catalog_of("pets.tar")) == 8


@pytest.mark.parametrize("form", ["tar", "gztar", "bztar", "xztar"])
def test_damage_late_in_a_tar_is_the_archives_and_not_the_caches(form, cold_cache):
    (data := write(TREE)).joinpath("lab/noise").write_bytes(random.Random(0).randbytes(1_100_000))
    archive = Path(shutil.make_archive("pets", form, data))
    content = bytearray(archive.read_bytes())
    content[content.index(b"./shop/cat") if form == "tar" else -30_000] ^= 1
    archive.write_bytes(content)
    assert f"{archive.name} is damaged" in refusal("inspect", archive)
    assert not kept(cold_cache)
