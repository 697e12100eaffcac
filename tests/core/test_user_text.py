from pathlib import Path

import pytest

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text

WESTERN = ["x", "é", "café", "Größe", "señal, año", "£5", "€", "°C", "½", "™", "“x”", "ñ ü ö ä é è", "±×÷"]
OTHERS = ["夺窥阑函", "猫", "кот", "ő", "🐈", "ع"]
SHAPES = ["{0}", "path;label\r\n1.png;{0}\r\n2.png;{0}x\r\n", "1.png,cat\n" * 2000 + "2.png,{0}\n"]


def read_back(content):
    Path("file").write_bytes(content)
    return read_user_text(Path("file"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_comes_back_as_it_was_saved_however_few_its_accents(encoding, caplog):
    words = WESTERN if encoding == "cp1252" else WESTERN + OTHERS
    texts = ["", *(shape.format(word) for shape in SHAPES for word in words)]
    assert [read_back(text.encode(encoding)) for text in texts] == texts
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


def test_big_endian_utf16():
    assert read_back("\ufeffpath,é".encode("utf-16-be")) == "path,é"


def test_an_unknown_encoding_gets_a_message():
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_back("path,label\n1.png,猫、犬".encode("shift_jis"))
