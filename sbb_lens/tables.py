"""Table schemas: a table's column names, their order and their types, declared once."""

from collections.abc import Iterable
from enum import Enum

import pandas as pd

_NUMERIC_DTYPES: dict[type, str] = {float: "float64", int: "int64", bool: "bool"}


class Schema:
    """The columns of a table, in order: those of the base schemas, then the keyword arguments.

    A column's type is `float`, `int`, `bool`, `str`, or an `Enum` class whose members are stored as their values.

    Attributes:
        types: Each column's type, by name.
        columns: The column names, in order.
    """

    def __init__(self, *bases: Schema, **types: type) -> None:
        self.types: dict[str, type] = {name: kind for base in bases for name, kind in base.types.items()} | types
        self.columns = list(self.types)

    def build_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Select the declared columns of `rows`, and convert them. A missing enum member is stored as "".

        Raises:
            KeyError: `rows` lacks a declared column.
        """
        dtypes = {name: _NUMERIC_DTYPES[kind] for name, kind in self.types.items() if kind in _NUMERIC_DTYPES}
        table = rows[self.columns].astype(dtypes)
        for name in (name for name, kind in self.types.items() if issubclass(kind, Enum)):
            table[name] = [member.value if isinstance(member, Enum) else "" for member in table[name]]
        return table

    def concatenate_table_parts(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """Concatenate `parts` into a table whose dtypes don't depend on its rows, even if there are none.

        Text columns have the dtype `object`, with None for a missing value.
        """
        tables = [part[self.columns] for part in parts if len(part)] or [pd.DataFrame(columns=self.columns)]
        table = self.build_table(pd.concat(tables, ignore_index=True))
        for name in (name for name, kind in self.types.items() if kind is str):
            table[name] = table[name].astype(object).where(table[name].notna(), None)
        return table
