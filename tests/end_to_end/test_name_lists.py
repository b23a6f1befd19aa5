"""Lists of names, however they are saved and spelt."""

import pytest

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.name_lists import read_names


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "person\ncafé table\n7 up"),
        ("a.TXT", "\ufeff# Mine\r\nperson \r\n\r\ncafe\u0301\xa0table\r\n7 up\r\n"),
        ("a.names", "_background_\nperson\ncafé table\n7 up\n"),
        ("a.txt", "[background]\nperson\ncafé table\n7 up\n"),
        ("a.txt", "person, café table, 7 up\n"),
        ("a.txt", "0: person\n1: café table\n2: 7 up\n"),
        ("a.txt", "1 person\n2 café table\n4 7 up\n"),
        ("a.txt", "- person\n- café table\n- 7 up\n"),
        ("a.txt", "['person', 'café table', '7 up']"),
        ("a.txt", '"person",\n"café table",\n"7 up"'),
        ("a.csv", "person,\ncafé table,\n7 up,\n,\n"),
        ("a.csv", "person;café table;7 up"),
        ("a.csv", "Name\nperson\ncafé table\n7 up\n"),
        ("a.csv", "Count;Class Name;ID\n5;7 up;3\n9;person;1\n1;café table;2\n"),
        ("a.csv", "0,BG\n1,person\n2,café table\n3,7 up\n"),
        ("a.json", '["person", "café table", "7 up"]'),
        ("a.json", '{"10": "7 up", "1": "person", "2": "café table"}'),
        ("a.json", '{"café table": 2, "__background__": 0, "person": 1, "7 up": 3}'),
        ("a.json", '[{"id": 2, "name": "café table"}, {"id": 1, "name": "person"}, {"id": 7, "name": "7 up"}]'),
        ("a.json", '{"object_classes": ["person", "café table", "7 up"], "predicate_classes": ["on"]}'),
        ("a.yaml", "nc: 3\nnames:\n  0: person\n  1: café table\n  2: 7 up\n"),
        ("a.yaml", "names: [person, café table, 7 up]\n"),
    ],
)
def test_a_file_of_names(file, text, tmp_path):
    (tmp_path / file).write_bytes(text.encode())
    assert read_names(tmp_path / file) == ("person", "café table", "7 up")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("a.txt", "\n", "has no names"),
        ("a.txt", "cat\ndog\ncat \n", "list 'cat' 2 times"),
        ("a.txt", "item {\n id: 1\n name: 'cat'\n}\n", "line 1, 'item {', is no name"),
        ("a.csv", "/m/1,cat\n/m/2,dog\n", "a header that has a column name"),
        ("a.csv", "My classes\nid,name\n1,cat\n", "line 2 has 2 cells"),
        ("a.csv", "id,name\n1,cat\n1,dog\n", "have the number 1"),
        ("a.json", '["cat", null]', "entry 1 of the object classes must be a name"),
        ("a.json", '{"predicate_classes": ["on"]}', "hold one as 'object_classes'"),
    ],
)
def test_an_unclear_file_of_names(file, text, cause, tmp_path):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError) as refusal:
        read_names(tmp_path / file)
    assert file in str(refusal.value) and cause in str(refusal.value)
