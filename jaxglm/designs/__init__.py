"""The design matrix as an operator."""

from jaxglm.designs.combined import Combined
from jaxglm.designs.dense import Dense
from jaxglm.designs.design import Design
from jaxglm.designs.paired import Paired
from jaxglm.designs.sparse import Sparse
from jaxglm.designs.upright import Upright

__all__ = ["Combined", "Dense", "Design", "Paired", "Sparse", "Upright"]
