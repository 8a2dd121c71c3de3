"""The products that fitting needs from X."""

from jax import Array

from jaxglm.pytrees import Pytree


class Design(Pytree):
    """An n by p matrix. Each product takes a stack of K vectors, with rows on the last axis."""

    def matvec(self, coef: Array) -> Array:
        """`X @ b` for each b: from (K, p) to (K, n)."""
        raise NotImplementedError

    def rmatvec(self, values: Array) -> Array:
        """`X.T @ v` for each v: from (K, n) to (K, p)."""
        raise NotImplementedError

    def gram(self, weights: Array) -> Array:
        """`X.T @ diag(w) @ X` for each w, which may be negative: from (K, n) to (K, p, p)."""
        raise NotImplementedError

    def central_sums(self, weights: Array, centres: Array) -> Array:
        """Weighted sums of each column less its centre, and of the square of that: from (n,) and (p,) to (2, p)."""
        raise NotImplementedError

    def diagonal(self, weights: Array) -> Array:
        """The diagonal of `gram` for one vector of weights: from (n,) to (p,)."""
        raise NotImplementedError

    def thin(self) -> "Design":
        """The same design, with zeros in place of any dense columns that it keeps beside sparse ones."""
        return self
