"""The design matrix as an operator."""

from jaxglm.designs.combined import Combined
from jaxglm.designs.dense import Dense
from jaxglm.designs.design import Design

__all__ = ["Combined", "Dense", "Design"]
