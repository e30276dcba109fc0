"""What every simulation stands on: settings, safe writing of files, and the tick loop.

`config` turns a scenario's text into checked settings, and `simulation` runs what is built from them. `files` writes
results, and `examples` finds the scenarios and logs that ship with simkit.
"""
