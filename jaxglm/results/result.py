"""What every result can do: be printed, and be saved."""

from jaxglm.results.layout import Summary
from jaxglm.storage.archive import File


class Result:
    """The base of `Fit`, `Fits` and `Path`."""

    def summary(self) -> Summary:
        """What printing shows."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def save(self, file: File) -> None:
        """Write one file that `jaxglm.load` reads. It holds arrays and JSON: no pickle, and no training rows.

        `file` is a path, which is replaced atomically, or a binary file.
        """
        from jaxglm.results.saving import save  # which imports every kind of result

        save(self, file)
