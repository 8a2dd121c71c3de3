"""Fitting again, without the penalty, the columns that a penalised fit selected."""

import copy
import dataclasses

import numpy as np

from jaxglm.inference.estimates import Estimates
from jaxglm.inputs.encoders import Encoder
from jaxglm.inputs.limits import check_size
from jaxglm.inputs.recipe import Points, Recipe
from jaxglm.model import Layout, Model


def refit_selected(estimates: Estimates, recipe: Recipe) -> tuple[Estimates, Recipe]:
    """For a batch of one. The new recipe reads the same data, and keeps only those columns."""
    layout, batch = estimates.model.layout, estimates.batch
    kept = (estimates.predictor.coef[0] != 0).any(0) | layout.intercept
    if not (layout.uses & kept).any(1).all():
        raise ValueError("the penalty selected no column, and there is no intercept, so nothing is left to refit")
    family, chosen = estimates.family.without_penalty(), np.flatnonzero(kept)
    dropped = estimates.family.width - family.width
    narrow = Layout(layout.uses[dropped:, kept], layout.intercept[kept], layout.precision[kept], layout.has_intercepts)
    check_size(len(batch.sample.y), min(batch.sample.points.columns.entries, len(chosen)), narrow.uses.size)

    def narrowed(points: Points) -> Points:
        offset = points.offset[:, 1:] - points.offset[:, :1] if dropped else points.offset
        return Points(points.columns.select(chosen), offset, None)

    sample = batch.sample._replace(
        points=narrowed(batch.sample.points), idle=batch.sample.idle and narrowed(batch.sample.idle)
    )
    model, batch = Model(family, narrow), dataclasses.replace(batch, sample=sample, progress=False)
    ends = np.cumsum([sum(len(term.columns) for term in encoder.terms) for encoder in recipe.encoders])
    encoders = list(map(_narrowed, recipe.encoders, np.split(kept, ends[:-1])))
    refitted = Estimates(model, batch.fit(model, estimates.controls), batch, estimates.controls)
    return refitted, dataclasses.replace(recipe, encoders=encoders, grouping=None)


def _narrowed(encoder: Encoder, kept: np.ndarray) -> Encoder:
    narrow, marks = copy.copy(encoder), iter(kept.tolist())
    narrow.terms = [term._replace(columns=[name for name in term.columns if next(marks)]) for term in encoder.terms]
    narrow.selected = np.flatnonzero(kept)
    return narrow
