"""The first pass over a stream: count its rows, and keep a sample that can stand for all of them.

Beside rows drawn at random, the sample holds every level and every extreme. So reading it as an ordinary table gives
the names, levels and classes of the whole stream. Chunks and processes merge alike: join samples, then choose again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxglm.execution.mesh import gathered
from jaxglm.families import Likelihood
from jaxglm.inputs.chunks import naming
from jaxglm.inputs.formulas import FormulaEncoder
from jaxglm.inputs.limits import MAX_COEFFICIENTS
from jaxglm.inputs.reader import Reader, check_schemas
from jaxglm.inputs.records import Records, joined
from jaxglm.inputs.response import read_response
from jaxglm.inputs.sample import MULTIPLIERS, read_multiplier
from jaxglm.inputs.transforms import check_rowwise, evaluate, factors_of, learn_transforms
from jaxglm.inputs.variables import Variable

SAMPLE_CELLS = 1 << 21
_EACH_LEVEL = 16
"""How many rows of a rare level the sample keeps, so that its own fit is finite."""


class Census(NamedTuple):
    """What is known of every process's rows."""

    sample: Records
    input_rows: int
    complete_rows: int
    counted_rows: int
    nobs: float
    total_weight: float


class _Draw(NamedTuple):
    """Rows, each with a random ticket. The lowest tickets make a uniform sample."""

    records: Records
    tickets: np.ndarray

    def take(self, index: np.ndarray) -> "_Draw":
        return _Draw(self.records.take(index), self.tickets[index])


def plain_response(reader: Reader, records: Records) -> Variable | None:
    """The response, unless it is an expression."""
    encoder = reader.recipe.response
    if not isinstance(encoder, FormulaEncoder):
        return records.variables["y", 0]
    return records.variables["column", encoder.bare[0]] if encoder.bare else None


def _weights(records: Records) -> np.ndarray:
    """What multiplies each row's log-likelihood. It is zero in those that do not count."""
    weights = np.ones(records.rows)
    for variable in (variable for name in MULTIPLIERS for variable in records.role(name)):
        weights *= read_multiplier(variable)
    for exposure in records.role("exposure"):
        weights *= exposure.numbers() != 0
    return weights


def _first_of_each(title: str, values: Any) -> np.ndarray:
    """The first few rows of each level."""
    codes, levels = pd.factorize(values)
    if len(levels) > MAX_COEFFICIENTS:
        raise ValueError(
            f"{title} has more than {MAX_COEFFICIENTS:,} levels; drop it if it is an ID, or merge its rare levels"
        )
    order, counts = np.argsort(codes.astype(np.int16), kind="stable"), np.bincount(codes)
    return order[np.arange(len(codes)) - np.repeat(counts.cumsum() - counts, counts) < _EACH_LEVEL]


def _size(records: Records) -> int:
    """How many rows like these to draw."""
    return int(np.clip(SAMPLE_CELLS / max(records.entries, 1), SAMPLE_CELLS >> 9, SAMPLE_CELLS >> 4))


class _Sampler:
    def __init__(self, reader: Reader, family: Likelihood) -> None:
        self.reader, self.family = reader, family
        self.draws: list[_Draw] = []
        self.cutoff = 1.0

    def _essential(self, records: Records) -> Iterator[np.ndarray]:
        """The rows that chance must not leave out."""
        counted, response = np.flatnonzero(_weights(records)), plain_response(self.reader, records)
        for encoder in self.reader.formulas:
            is_left = encoder is self.reader.recipe.response
            for factor in factors_of(encoder) if response is None or not is_left else ():
                values = evaluate(encoder, factor, records)
                if is_left:
                    response = Variable(f"the response {factor.expr!r}", values)
                elif isinstance(values, pd.Categorical):
                    yield _first_of_each(factor.expr, values)
        if not len(counted) or response is None:
            return
        every = slice(None) if len(counted) == records.rows else counted
        for variable in (response, *records.variables.values()):
            if variable.values.ndim == 1 and variable.kind == "numbers":
                yield counted[[variable.values[every].argmin(), variable.values[every].argmax()]]
        if response.values.ndim > 1:  # which is refused once the sample is read
            yield counted[:1]
        elif response.kind != "numbers" or self.family.response in ("classes", "ranks"):
            yield counted[_first_of_each(response.title, response.values[every])]
        else:  # checked now, when an error can still name its chunk
            trials = [variable.numbers()[counted] for variable in records.role("trials")]
            read_response(response, counted, self.family, next(iter(trials), None))

    def _chosen(self, draw: _Draw) -> _Draw:
        chosen = draw.tickets < self.cutoff
        for rows in self._essential(draw.records):
            chosen[rows] = True
        return draw.take(np.flatnonzero(chosen))

    def add(self, draw: _Draw) -> None:
        self.draws.append(self._chosen(draw))
        if sum(own.records.rows for own in self.draws[1:]) > _size(draw.records) // 2 or len(self.draws) > 64:
            self.merge()

    def merge(self) -> None:
        tickets = np.concatenate([draw.tickets for draw in self.draws])
        records = joined([draw.records for draw in self.draws])._replace(title="the data")
        if len(tickets) > (size := _size(records)):
            self.cutoff = min(self.cutoff, np.partition(tickets, size)[size])
        self.draws = [self._chosen(_Draw(records, tickets))]


def _present(replies: list[Any]) -> list[Any]:
    """What the processes that have rows replied."""
    if not (found := [reply for reply in replies if reply is not None]):
        raise ValueError("no rows are left to fit: the data are empty, or every row has a missing value")
    return found


def _example(reader: Reader) -> Records:
    """Some complete rows, the same in every process."""
    heads = (records.take(np.arange(min(records.rows, 256))) for records in reader.records())
    return _present(gathered(next(heads, None)))[0]


def take_census(reader: Reader, family: Likelihood) -> Census:
    """Learn the formula's transforms, then scan the rows once."""
    if any(encoder.expressions for encoder in reader.formulas):
        learn_transforms(reader, _example(reader))
    sampler, random = _Sampler(reader, family), np.random.default_rng(jax.process_index())
    counts = np.zeros(4)
    for records in reader.records():
        with naming(records.title):
            weights = _weights(records)
            sampler.add(_Draw(records, random.random(records.rows)))
        nobs = [variable.numbers()[weights > 0].sum() for variable in records.role("freq_weights")]
        counted = np.count_nonzero(weights)
        counts += np.array([records.rows, counted, nobs[0] if nobs else counted, weights.sum()])

    schemas = _present(gathered(reader.first and (f"process {jax.process_index()}", reader.first[1])))
    for schema in schemas:
        check_schemas(*schema, *schemas[0])
    replies = gathered((sampler.draws, np.array([reader.input_rows, *counts])))
    sampler.draws = [draw for draws, _ in replies for draw in draws]
    sampler.cutoff = 1.0
    sampler.merge()
    sample = sampler.draws[0].records
    for encoder in reader.formulas:
        check_rowwise(encoder, sample)
    rows, complete, counted, nobs, weight = np.sum([totals for _, totals in replies], 0)
    return Census(sample, int(rows), int(complete), int(counted), nobs, weight)
