"""Running fits on the host: tiles of rows, batches of groups, and what follows a fit that did not converge."""
