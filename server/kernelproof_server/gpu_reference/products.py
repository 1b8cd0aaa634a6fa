"""The host side of products.cuh."""

from typing import NamedTuple

from .launches import THREADS


class ProductTile(NamedTuple):
    """A block's part of a matrix product, and each thread's share of that."""

    columns: int
    own_rows: int
    own_columns: int

    @property
    def rows(self) -> int:
        return THREADS * self.own_rows * self.own_columns // self.columns

    @property
    def defines(self) -> dict[str, int]:
        return {"COLUMNS": self.columns, "OWN_ROWS": self.own_rows, "OWN_COLUMNS": self.own_columns}


def product_tile(columns: int) -> ProductTile:
    """Returns the widest tile that a product of that many columns fills three eighths of."""
    wide = (tile for tile in (ProductTile(64, 8, 4), ProductTile(8, 2, 4)) if 8 * columns >= 3 * tile.columns)
    return next(wide, ProductTile(1, 1, 1))
