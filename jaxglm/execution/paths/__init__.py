"""The penalised solver for a sequence of lams, and for designs too wide for a Hessian."""
