"""A design whose columns are combinations of another's."""

from jax import Array

from jaxglm.designs.design import Design
from jaxglm.linalg import dot


class Combined(Design):
    """`X @ basis`, never formed. It loses the digits that the combinations cancel."""

    design: Design
    basis: Array

    def matvec(self, coef: Array) -> Array:
        return self.design.matvec(dot(coef, self.basis.T))

    def rmatvec(self, values: Array) -> Array:
        return dot(self.design.rmatvec(values), self.basis)

    def gram(self, weights: Array) -> Array:
        return dot(dot(self.basis.T, self.design.gram(weights)), self.basis)
