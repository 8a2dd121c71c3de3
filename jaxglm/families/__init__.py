"""Families: the likelihood of one row, and a link."""

from collections.abc import Callable

from jax.typing import DTypeLike

from jaxglm.families.beta import beta
from jaxglm.families.binomial import binomial, quasibinomial
from jaxglm.families.custom import trace_family
from jaxglm.families.family import Extra, Family
from jaxglm.families.gamma import gamma, inverse_gaussian
from jaxglm.families.gaussian import gaussian
from jaxglm.families.likelihood import Likelihood
from jaxglm.families.links import power_link
from jaxglm.families.lognormal import lognormal
from jaxglm.families.multinomial import multinomial
from jaxglm.families.negative_binomial import negative_binomial
from jaxglm.families.ordinal import ordinal
from jaxglm.families.poisson import poisson, quasipoisson
from jaxglm.families.student_t import student_t
from jaxglm.families.tweedie import tweedie
from jaxglm.families.two_part import hurdle_poisson, zero_inflated_negative_binomial, zero_inflated_poisson
from jaxglm.pytrees import cast_floats

__all__ = [
    "Extra",
    "Family",
    "beta",
    "binomial",
    "gamma",
    "gaussian",
    "hurdle_poisson",
    "inverse_gaussian",
    "lognormal",
    "multinomial",
    "negative_binomial",
    "ordinal",
    "poisson",
    "power_link",
    "quasibinomial",
    "quasipoisson",
    "student_t",
    "tweedie",
    "zero_inflated_negative_binomial",
    "zero_inflated_poisson",
]

BUILT_IN: dict[str, Callable[..., Likelihood]] = {
    name: globals()[name] for name in __all__ if name not in ("Extra", "Family", "power_link")
}


def resolve(family: str | Family, dtype: DTypeLike) -> Likelihood:
    """Whatever a user may pass as `family`, ready to compute in one dtype."""
    if isinstance(family, str) and family in BUILT_IN:
        family = BUILT_IN[family]()
    elif callable(family) and family in BUILT_IN.values():
        family = family()
    if isinstance(family, Likelihood):
        return cast_floats(family, dtype)
    if isinstance(family, Family):
        return trace_family(family.definition, dtype)
    raise ValueError(f"unknown family {family!r}; give a Family or one of {', '.join(BUILT_IN)}")
