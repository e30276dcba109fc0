"""The one analysis of a control loop, which `audit` and `identify` share.

`samples` finds the real samples among a historian's rows, and `stretches.read_loop` says what each stretch shows.
`analysis.analyse_loop` then looks for `friction`, `cycles` and slow `performance` in the stretches in automatic.

A new diagnosis is a module that reads a `service.Service`, and a field of `LoopAnalysis`.
"""
