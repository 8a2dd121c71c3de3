"""Reading and checking what users pass: arrays, frames, formulas and options."""
