"""A design whose columns are combinations of another's."""

from jax import Array, lax

from jaxglm.designs.design import Design
from jaxglm.linalg import dot


class Combined(Design):
    """`X @ basis`, never formed. It loses the digits that the combinations cancel."""

    design: Design
    basis: Array
    delicate: Array | None = None
    """Batches of columns that cancel so much that `gram` forms them, which halves the digits lost."""

    def matvec(self, coef: Array) -> Array:
        return self.design.matvec(dot(coef, self.basis.T))

    def rmatvec(self, values: Array) -> Array:
        return dot(self.design.rmatvec(values), self.basis)

    def gram(self, weights: Array) -> Array:
        gram = dot(dot(self.basis.T, self.design.gram(weights)), self.basis)
        if self.delicate is None:
            return gram

        def products(batch: Array) -> Array:
            formed = self.design.matvec(self.basis.T[batch])
            return lax.map(lambda own: self.rmatvec(own * formed), weights)

        chosen = self.delicate.ravel()
        exact = lax.map(products, self.delicate).swapaxes(0, 1).reshape(len(weights), len(chosen), -1)
        gram = gram.at[:, chosen].set(exact).at[..., chosen].set(exact.mT)
        return (gram + gram.mT) / 2
