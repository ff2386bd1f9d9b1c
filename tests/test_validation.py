"""The reader that catalogs, tuning tables, checkpoints and code objects share."""

import pytest

from rocke.errors import InputError
from rocke.validation import Table, check_version, located


def test_values_defaults_and_nulls():
    table = Table({"size": 3, "time": 2, "name": None, "rows": [{"size": 4}]})
    assert (table.get("size", int), table.get("time", float)) == (3, 2)
    assert table.get("absent", int, 0) == 0
    assert table.optional("name", str) is table.optional("absent", str) is None
    assert [row.positive("size") for row in table.tables("rows")] == [4]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([], r"the entry must be a table, not \[\]"),
        ({}, "key 'size' is missing"),
        ({"sise": 1}, r"unknown key 'sise'\n  did you mean size\?"),
        ({"size": True}, "size must be an integer, not True"),
        ({"size": 1.0}, "size must be an integer, not 1.0"),
        ({"size": -1}, "size must be between 0 and 2147483647"),
        ({"size": 2**31}, "size must be between 0 and 2147483647"),
        ({"size": 0}, "size is 0"),
    ],
)
def test_a_refusal_names_the_file_the_entry_and_the_key(fields, message):
    with (
        pytest.raises(InputError, match=f"^a.toml: entry 2: {message}"),
        located("a.toml"),
        located("entry 2"),
    ):
        Table(fields, ["size"]).positive("size")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"format": 3}, "a list of format 3, and this rocke reads format 2\n  upgrade rocke"),
        ({"format": 1}, "of format 1, .*\n  set format to 2"),
        ({"format": "2"}, "must be an integer"),
        ({}, "'format' is missing"),
    ],
)
def test_another_version_is_refused(document, message):
    with pytest.raises(InputError, match=message):
        check_version(document, "format", 2, "a list")
