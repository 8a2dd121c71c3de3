"""The factors of `absorb=`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.alerts import listing
from jaxglm.execution.blocks import Coded, Slot
from jaxglm.execution.columns import Columns
from jaxglm.families import Likelihood
from jaxglm.inputs.frames import Frame
from jaxglm.inputs.groups import factorize, read_by
from jaxglm.inputs.variables import Variable


@dataclasses.dataclass
class Absorbed:
    """Factors whose levels each get an effect, after all the other columns of the design."""

    names: list[str]
    by_name: bool
    """Whether the names are columns of the data."""
    levels: list[pd.Index]
    divergence: np.ndarray
    """For every level in turn, its part in a direction that takes the dropped levels' rows to their limit."""

    @classmethod
    def learn(cls, names: list[str], by_name: bool, variables: list[Variable]) -> tuple["Absorbed", list[np.ndarray]]:
        """The factors of the training rows, and those rows' codes."""
        codes, levels = zip(*(factorize([variable]) for variable in variables), strict=True)
        return cls(names, by_name, list(levels), np.zeros(sum(map(len, levels)))), list(codes)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """From a value for every level in turn, to an array for each factor."""
        return np.split(values, np.cumsum([len(levels) for levels in self.levels])[:-1])

    def read(self, frame: Frame, given: Any) -> list[Variable]:
        """The labels of new rows."""
        if given is None and not self.by_name:
            raise ValueError("the fit had absorb, so new rows need their levels: pass absorb=")
        variables = read_by(frame, self.names if given is None else given, "absorb")[1]
        if len(variables) != len(self.names):
            raise ValueError(f"absorb must have {len(self.names)} columns, as in the fit, but has {len(variables)}")
        return variables

    def codes(self, variables: list[Variable]) -> list[np.ndarray]:
        """The codes of complete new rows."""
        codes = []
        for variable, levels in zip(variables, self.levels, strict=True):
            own, found = factorize([variable])
            known = levels.get_indexer(found)
            if (known < 0).any():
                unseen = listing([repr(label) for label in found[known < 0].tolist()])
                raise ValueError(f"{variable.title} has levels that the fit never saw: {unseen}")
            codes.append(known[own])
        return codes

    def beside(self, columns: Columns, codes: list[np.ndarray]) -> Columns:
        """The whole design."""
        pairs = zip(codes, self.levels, strict=True)
        blocks = [Coded([Slot(own.astype(np.int32))], len(levels), absorbed=True) for own, levels in pairs]
        return Columns([columns, *blocks], columns.rows)

    def drop_separated(self, codes: list[np.ndarray], y: np.ndarray, family: Likelihood) -> np.ndarray:
        """The rows left once each level whose responses all lie at one end of their range is dropped, repeatedly."""
        kept = np.ones(len(y), bool)
        if not family.separable:
            return kept
        signs, one_sided = (part[0] for part in family.margins(y, np.ones((1, len(y))), np.zeros((1, len(y)))))
        pulls, parts, unchanged = signs * one_sided, self.split(self.divergence), 0
        for number in range(len(y) * len(codes) + len(codes)):
            own, part = codes[number % len(codes)], parts[number % len(codes)]
            rows, pull = np.bincount(own, kept, len(part)), np.bincount(own, pulls * kept, len(part))
            dropped = (rows > 0) & (abs(pull) == rows)
            unchanged = 1 if dropped.any() else unchanged + 1
            if dropped.any():
                self.divergence *= 2  # a level dropped earlier outweighs all the later ones
                part[dropped] = np.sign(pull[dropped])
                kept &= ~dropped[own]
            if unchanged >= len(codes):
                break
        return kept
