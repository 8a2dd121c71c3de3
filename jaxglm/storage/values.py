"""Plain data as JSON. What JSON lacks is an object with a "$type", and arrays are kept beside it."""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import jax
import numpy as np
import pandas as pd

TAG = "$type"
_PLAIN = (str, int, bool, type(None))


class NotDataError(ValueError):
    """A value that the format has no way to write."""


def _zone(moment: dt.datetime) -> str | None:
    """The name of a time zone, which `zoneinfo` and `pytz` keep under different attributes."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _in_zone(moment: Any, zone: str | None) -> Any:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


def _index(values: list[Any] | np.ndarray, is_object: bool) -> pd.Index:
    return pd.Index(values, dtype=object if is_object else None, tupleize_cols=False)


def _index_parts(index: pd.Index) -> list[Any]:
    is_array = isinstance(index.dtype, np.dtype) and index.dtype != object
    return [index.to_numpy() if is_array else index.tolist(), index.dtype == object]


# Each tag's class, its parts, and the value of those parts. The first that matches is used.
_TYPES: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "datetime64": (np.datetime64, lambda v: [np.array([v])], lambda array: array[0]),
    "timedelta64": (np.timedelta64, lambda v: [np.array([v])], lambda array: array[0]),
    "scalar": (np.generic, lambda v: [v.dtype.str, v.item()], lambda dtype, item: np.dtype(dtype).type(item)),
    "float": (float, lambda v: [repr(v)], float),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "uuid": (UUID, lambda v: [str(v)], UUID),
    "tuple": (tuple, list, lambda *items: items),
    "set": (set, list, lambda *items: set(items)),
    "frozenset": (frozenset, list, lambda *items: frozenset(items)),
    "range": (range, lambda v: [v.start, v.stop, v.step], range),
    "dict": (dict, lambda v: [list(pair) for pair in v.items()], lambda *pairs: dict(pairs)),
    "objects": (np.ndarray, lambda v: [v.tolist()], lambda items: np.array(items, object)),
    "timestamp": (
        pd.Timestamp,
        lambda v: [v.isoformat(), _zone(v), v.unit],
        lambda text, zone, unit: _in_zone(pd.Timestamp(text), zone).as_unit(unit),
    ),
    "datetime": (
        dt.datetime,
        lambda v: [v.isoformat(), _zone(v)],
        lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    ),
    "date": (dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda v: [v.isoformat()], dt.time.fromisoformat),
    "pandas_timedelta": (pd.Timedelta, lambda v: [v.to_timedelta64()], pd.Timedelta),
    "timedelta": (dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "period": (pd.Period, lambda v: [v.ordinal, v.freqstr], lambda at, freq: pd.Period(ordinal=at, freq=freq)),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "multi_index": (pd.MultiIndex, lambda v: [list(v.levels), list(map(np.asarray, v.codes))], pd.MultiIndex),
    "index": (pd.Index, _index_parts, _index),
    "series": (pd.Series, lambda v: [pd.Index(v), v.index], pd.Series),
}


def to_json(value: Any, keep: Callable[[np.ndarray], str]) -> Any:
    """What `json` can write. `keep` takes an array, and says under which name it will be found."""
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [to_json(item, keep) for item in value]
    if kind is dict and all(type(key) is str and key != TAG for key in value):
        return {key: to_json(item, keep) for key, item in value.items()}
    if (kind is np.ndarray or isinstance(value, jax.Array)) and value.dtype.kind in "biufmMSU":
        return {TAG: "array", "of": [keep(np.asarray(value))]}
    for tag, (base, parts, _) in _TYPES.items():
        # The user's own subclass, such as a named tuple or an enum, would come back without its behaviour.
        if kind is base or (base in (np.generic, pd.Index) and isinstance(value, base)):
            return {TAG: tag, "of": to_json(parts(value), keep)}
    raise NotDataError(f"a file cannot hold {value!r}, of type {kind.__name__}; use text, numbers, dates or tuples")


def from_json(fields: dict[str, Any], find: Callable[[str], np.ndarray]) -> Any:
    """The value of one JSON object, whose members have been read."""
    if TAG not in fields:
        return fields
    return (find if fields[TAG] == "array" else _TYPES[fields[TAG]][2])(*fields["of"])


def is_data(value: Any) -> bool:
    """Whether a file can hold it."""
    try:
        to_json(value, lambda _: "")
    except NotDataError:
        return False
    return True
