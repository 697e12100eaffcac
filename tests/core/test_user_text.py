import itertools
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_comes_back_as_it_was_saved_however_few_its_accents(encoding, caplog):
    texts = ["", *(shape.format(word) for shape in SHAPES for word in WESTERN + OTHERS)]
    assert [read_back(text.encode(encoding)) for text in texts] == texts
    assert not caplog.text


@pytest.mark.parametrize("rows", [6, 200])
@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        *(
            ("cp1252", each)
            for each in ("Größe klein", "Käfer Möwe Bär", "défaut rayé cassé", "camión avión")
        ),
        *(
            ("cp1252", each)
            for each in ("piña niño año", "camión avión", "maçã pêssego limão", "blåbær æble")
        ),
        *(("cp1252", each) for each in ("Müller cat", "20°C 30°C", "£5 €6")),
        *(("cp1251", each) for each in ("кошка собака", "брак норма", "Царапина Вмятина", "да нет")),
        *(("gbk", each) for each in ("划痕 正常 裂纹", "苹果 香蕉 橙子", "北京 上海", "正常 缺陷")),
    ],
)
def test_a_table_in_a_code_page_is_read_with_a_warning(encoding, labels, rows, caplog):
    names = itertools.cycle(labels.split())
    text = "path,label\r\n" + "".join(f"img/{row}.png,{next(names)}\r\n" for row in range(rows))
    assert read_back(text.encode(encoding)) == text
    assert "save it as UTF-8" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_in_the_last_row_of_a_long_table(encoding):
    text = "1.png,cat\n" * 30_000 + "2.png,café\n"
    assert read_back(text.encode(encoding)) == text


def test_big_endian_utf16():
    assert read_back("\ufeffpath,é".encode("utf-16-be")) == "path,é"


def test_a_file_that_is_no_text_gets_a_message():
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_back(bytes(range(256)) * 4)
