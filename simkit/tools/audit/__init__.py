"""Judging loops in service from a historian's export.

`workflow.audit` takes these steps:

1. `exports` reads a record of each loop.
2. `loop.audit_loop` takes the record's `measures`, with `tools/loops`, and `findings.judge` makes one finding of them.
3. `plant` revises the findings of loops that act on each other, which `groups` finds.
4. `retuning` seeks new settings for the worst, and `report` draws the page.

A new kind of finding is a function in `findings`, and a place in its `WORST_FIRST`.
"""
