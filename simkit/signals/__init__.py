"""Tests on a measured signal, which agents and tools share.

| Idea | One reading at a time | On a whole record |
|---|---|---|
| Outliers | `wild_readings` | `spikes` |
| A frozen sensor | `repeats` | `frozen` |
| Seasons | `running_profiles` | `seasons`, on `methods/profiles.py` |
| A loop that swings | `watchdog` | `oscillation` |

`sensors` applies the first two to a controller's readings, and turns an outlier or a frozen reading into a missing one.
"""
