"""The `save` method of every result."""

from jaxglm.storage.archive import File


class Savable:
    """Part of `Fit`, `Fits` and `Path`."""

    def save(self, file: File) -> None:
        """Write one file that `jaxglm.load` reads. It holds arrays and JSON: no pickle, and no training rows.

        `file` is a path, which is replaced atomically, or a binary file.
        """
        from jaxglm.results.saving import save  # which imports every kind of result

        save(self, file)
