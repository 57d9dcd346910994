import pandas as pd
import pytest

from sbb_lens.tables import Schema
from sbb_lens.verdicts.reasons import Failure, ReadoutFailure

SCHEMA = Schema(Schema(name=str), value=float, n=int)
ROWS = pd.DataFrame({"n": [1.0, 2.0], "extra": 0, "value": None, "name": ["a", None]})


def test_build_table_orders_and_converts_columns():
    table = SCHEMA.build_table(ROWS)
    assert list(table.dtypes.astype(str).items()) == [("name", "str"), ("value", "float64"), ("n", "int64")]


def test_missing_column_raises():
    with pytest.raises(KeyError, match="value"):
        SCHEMA.build_table(ROWS.drop(columns="value"))


def test_enum_members_are_stored_as_values():
    table = Schema(failure=Failure).build_table(pd.DataFrame({"failure": [ReadoutFailure.POSITION, None]}))
    assert table["failure"].tolist() == ["the replies only follow list position", ""]


def test_empty_table_has_same_dtypes():
    table = SCHEMA.concatenate_table_parts([ROWS, ROWS.iloc[:0]])
    assert table["name"].tolist() == ["a", None]
    assert SCHEMA.concatenate_table_parts([]).dtypes.equals(table.dtypes)
