"""The file format that docs/saving.md describes. What a version has once written, every later release must read."""
