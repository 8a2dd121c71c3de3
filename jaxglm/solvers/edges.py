"""Optima at an infinite value of one parameter, where the family turns into a simpler one."""

from jax import Array

from jaxglm.families.likelihood import Edge
from jaxglm.model import Model
from jaxglm.objective import Evaluation, parameter_owners
from jaxglm.programs import hosted, xp
from jaxglm.pytrees import Leaf, Pytree, static


class EdgeWatch(Pytree):
    """Notices that a fit is heading for its family's edge, and says where that is."""

    edge: Edge = static()
    members: Leaf
    """The parameters that the edge fixes."""
    anchor: Array
    """Among them, the intercept or the extra that goes there."""

    @classmethod
    def of(cls, model: Model) -> "EdgeWatch | None":
        """None if the family has no edge."""
        edge = model.family.edge
        if edge is None:
            return None
        members = parameter_owners(model.family, len(model.layout.intercept)) == edge.component
        return cls(edge, members, _anchor(model, members))

    def reached(self, seen: Evaluation) -> Array:
        """Whether the point is past the threshold, and the likelihood still rises beyond it."""
        assert seen.highest is not None
        slope = xp.where(self.anchor, seen.gradient, 0).sum()
        return (seen.highest[self.edge.component] < self.edge.threshold) & (slope > 0)

    def at_edge(self, params: Array) -> Array:
        """The same parameters, with the members at the edge."""
        return xp.where(self.anchor, self.edge.value, xp.where(self.members, 0, params))


@hosted
def _anchor(model: Model, members: Array) -> Array:
    intercepts = (model.layout.uses & model.layout.intercept).ravel()
    return members & xp.pad(intercepts, (0, len(model.family.extras)), constant_values=True)
