"""What a table should say about coefficients that do not mean what their name says."""

import numpy as np

from jaxglm.alerts import listing
from jaxglm.results.base import Study


def coefficient_notes(study: Study) -> np.ndarray:
    """Shape (groups, k). Groups with the same aliasing share their notes, so the work grows with its patterns."""
    estimates = study.estimates
    notes = np.full(estimates.aliased.shape, "", object)
    affected = np.flatnonzero(estimates.aliased.any(1) & (estimates.raw.null.shape[2] > 0))
    if len(affected):
        relations = estimates.relations[affected]
        packed = np.packbits(relations.reshape(len(affected), -1), 1)
        _, examples, pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        by_column = np.array([_column_notes(study, relations[example]) for example in examples], object)
        notes[affected] = by_column[:, estimates.positions % len(study.terms)][pattern]
    notes[estimates.limits != 0] = "diverges"
    return notes


def _column_notes(study: Study, relations: np.ndarray) -> list[str]:
    """`relations[i, j]` says that column i is part of the combination that makes column j aliased."""
    terms = study.terms
    names = study.recipe.columns
    notes: list[list[str]] = [[] for _ in names]
    for aliased in np.flatnonzero(relations.any(0)):
        others = [column for column in np.flatnonzero(relations[:, aliased]) if column != aliased]
        term = terms[aliased]
        if not others:
            notes[aliased].append("absent")
        elif term.is_factor and terms[others[0]].is_intercept and all(terms[column] is term for column in others[1:]):
            for column in (*others, aliased):
                notes[column].append(f"reference level of {term.name} absent, so {names[aliased]} is the reference")
        else:
            notes[aliased].append(f"aliased with {listing([names[column] for column in others], 3)}")
            for column in others:
                notes[column].append(f"includes the effect of {names[aliased]}")
    return ["; ".join(note) for note in notes]
