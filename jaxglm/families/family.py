"""The public `Family`: a likelihood as its user writes it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxglm.pickling import by_reference

RowFunction = Callable[..., Array]


class Extra(NamedTuple):
    """An extra parameter of a custom family: where its search starts, and the open interval that it lies in."""

    start: float
    lower: float = -float("inf")
    upper: float = float("inf")


@jax.tree_util.register_static
class Family:
    """A family made from the log-likelihood of one row and an inverse link.

    >>> robust = Family(lambda y, mu: -2 * jnp.log1p((y - mu) ** 2 / 3), lambda eta: eta)

    Args:
        loglik: `loglik(y, mu, **extras)` for one row, in JAX operations. Leave it out, and give `variance`, for a
            quasi-likelihood.
        inverse_link: from one row's linear predictor to `mu`.
        link: from `mu` to the linear predictor. It gives the search for a scalar predictor a better start.
        variance: `variance(mu)` of an exponential family. Standard errors then use expected information.
        deviance: `deviance(y, mu, **extras)` of one row.
        extras: parameters to estimate with the coefficients, by name, each an `Extra` or a starting value.
        predictors: names of the parts of a vector predictor. `inverse_link` then gets a vector.
        name: what summaries call the family.
    """

    def __init__(
        self,
        loglik: RowFunction | None = None,
        inverse_link: RowFunction | None = None,
        *,
        link: RowFunction | None = None,
        variance: RowFunction | None = None,
        deviance: RowFunction | None = None,
        extras: Mapping[str, Extra | float] | None = None,
        predictors: Sequence[str] = (),
        name: str = "custom",
    ) -> None:
        given = {"loglik": loglik, "inverse_link": inverse_link, "link": link, "variance": variance}
        functions = {key: value for key, value in (given | {"deviance": deviance}).items() if value is not None}
        for key, function in functions.items():
            if not callable(function):
                raise TypeError(f"{key} must be a function, not {function!r}")
        if inverse_link is None or (loglik is None and variance is None):
            raise TypeError("a Family needs inverse_link, and loglik (or variance, for a quasi-likelihood)")
        if variance is not None and (extras or predictors):
            raise ValueError("variance cannot be combined with extras or predictors; give loglik alone")
        if isinstance(predictors, str | set | frozenset) or len(set(predictors)) < len(predictors):
            raise ValueError(f"predictors must list the names of the parts in order, each once, not {predictors!r}")
        declared = {key: extra if isinstance(extra, Extra) else Extra(extra) for key, extra in (extras or {}).items()}
        for key, extra in declared.items():
            if not extra.lower < extra.start < extra.upper:
                raise ValueError(f"extras[{key!r}] must start strictly between its bounds, but is {extra}")
        self.definition = Definition(name, functions, declared, tuple(predictors))


class Definition(NamedTuple):
    """The arguments of a custom family."""

    name: str
    functions: dict[str, RowFunction]
    extras: dict[str, Extra]
    predictors: tuple[str, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return Definition, tuple(self._replace(functions=by_reference(self.functions)))
