"""Tests on a measured signal, which agents and tools share.

While a loop runs, `wild_readings` tells an outlier from a real jump, `sensors` turns an outlier or a frozen reading
into a missing one, `running_profiles` learns a season, and `watchdog` notices that control is getting worse. On a whole
record, `spikes` finds outliers, `seasons` removes a periodic pattern, and `oscillation` finds a regular cycle.
"""
