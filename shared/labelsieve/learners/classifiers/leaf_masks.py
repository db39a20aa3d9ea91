"""Scoring small trees without descending them, as in QuickScorer (Lucchese et al., 2015).

A tree's leaves are the bits of one number. A column's value rules out the leaves behind the branches that it
would not take, and the leaf that no column rules out is the one that the row reaches. So a row costs one
look-up for each column, which covers all the trees.
"""

import numpy as np

from labelsieve.core.batch import Arrays, Floats

BITS = 32
MASKS_AT_ONCE = 1 << 16
"""How many pairs of a row and a tree are scored together: few enough for the processor's cache."""


class LeafMasks:
    """Tables for the trees in `Trees.nodes`. A tree has at most `BITS` leaves, which all add to one class."""

    def __init__(self, nodes: Arrays) -> None:
        roots, (left, right) = nodes["roots"], nodes["children"].reshape(-1, 2).T
        every = np.arange(len(left))
        trees, is_leaf = np.searchsorted(roots, every, side="right") - 1, left == every
        earlier = np.cumsum(is_leaf) - is_leaf
        bits = (earlier - earlier[roots][trees])[is_leaf]
        if bits.max(initial=0) >= BITS:
            raise ValueError(f"a tree has more than {BITS} leaves")
        self._values = np.zeros((len(roots), BITS), dtype=np.float32)
        self._values[trees[is_leaf], bits] = nodes["value"][is_leaf]
        self._offsets = nodes["offsets"]
        self._classes = np.eye(len(self._offsets), dtype=np.float32)[nodes["label"][roots]]
        below = np.zeros(len(left), dtype=np.uint32)
        below[is_leaf] = 1 << bits
        for _ in range(BITS):
            below = below[left] | below[right]
        self._leaves = below[roots]
        self._tables = []
        for column in np.unique(nodes["column"][~is_leaf]):
            own = np.flatnonzero(~is_leaf & (nodes["column"] == column))
            thresholds, places = np.unique(nodes["threshold"][own], return_inverse=True)
            # Row n is for the values that are above exactly n of the thresholds.
            above, within = np.full((2, len(thresholds) + 1, len(roots)), ~np.uint32(0))
            np.bitwise_and.at(above, (places + 1, trees[own]), ~below[left[own]])
            np.bitwise_and.at(within, (places, trees[own]), ~below[right[own]])
            masks = np.bitwise_and.accumulate(above) & np.bitwise_and.accumulate(within[::-1])[::-1]
            self._tables.append((column, thresholds, masks))

    def sums(self, rows: Floats) -> Floats:
        """Add up the leaves that each row reaches, by class."""
        tables = [(masks, bounds.searchsorted(rows[:, column])) for column, bounds, masks in self._tables]
        sums = np.empty((len(rows), len(self._offsets)), dtype=np.float32)
        step, firsts = MASKS_AT_ONCE // (len(self._leaves) + 1) + 1, BITS * np.arange(len(self._leaves))
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            possible = np.tile(self._leaves, (len(sums[block]), 1))
            for masks, places in tables:
                possible &= masks.take(places[block], axis=0)
            # One bit is left, and the bits below it give its place.
            sums[block] = self._values.take(firsts + np.bitwise_count(possible - 1)) @ self._classes
        sums += self._offsets
        return sums
