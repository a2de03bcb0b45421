"""Pair two sets at the least total cost. scipy has this too, but would be dlm's largest dependency."""

from __future__ import annotations

import numpy as np

from runner.accuracy.tensors import Array


def cheapest_pairs(costs: Array) -> tuple[Array, Array]:
    """Return the rows and the columns of as many pairs as the shorter side has. All costs must be finite.

    It is the Hungarian method, which adds one row at a time along the shortest path to a free column.
    """
    if costs.shape[0] > costs.shape[1]:
        return cheapest_pairs(costs.T)[::-1]
    height, width = costs.shape
    row_price, column_price = np.zeros(height), np.zeros(width)
    row_of, column_of = np.full(width, -1), np.full(height, -1)
    for start in range(height):
        lengths, came_from = np.full(width, np.inf), np.zeros(width, np.intp)
        is_reached = np.zeros(width, bool)
        row, length = start, 0.0
        while row >= 0:
            through_row = length + costs[row] - row_price[row] - column_price
            is_shorter = ~is_reached & (through_row < lengths)
            lengths[is_shorter], came_from[is_shorter] = through_row[is_shorter], row
            column = int(np.where(is_reached, np.inf, lengths).argmin())
            is_reached[column] = True
            row, length = int(row_of[column]), float(lengths[column])
        taken = is_reached & (row_of >= 0)
        row_price[start] += length
        row_price[row_of[taken]] += length - lengths[taken]
        column_price[taken] -= length - lengths[taken]
        while column >= 0:
            row = row_of[column] = came_from[column]
            column, column_of[row] = int(column_of[row]), column
    return np.arange(height), column_of
