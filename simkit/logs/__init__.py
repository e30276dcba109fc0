"""Reading logs and other tables from files.

A file passes through three forms:

1. `formats.open_table` gives a `table.Table` of named columns. For text and workbooks, `layout` finds the header and
   `rows` reads the rest. `cells` turns text into numbers.
2. `log.read_log` gives a `Log` of signals, with their times (`clocks`, `stamps`), `units`, `quality` and `modes`.
3. `recording.record` gives a `Recording`: the chosen signals on a regular `grid` of ticks.

`counts` takes the place of the third step for arrivals, which are added up and never averaged. A new kind of file goes
in `formats`, a new spelling of dates in `stamps`, and a new option in `options`.
"""
