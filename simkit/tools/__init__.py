"""One public function for each command. The tools build on the rest of simkit, which knows none of them.

A tool checks its arguments, does its work, and returns a `result.WorkflowResult`, which writes the folder that
`destination` chose. `run` is the main one, and `changes` is a short example of one that reads a log.

- On a scenario: `run`, `sweep`, `tune` and `gym`.
- On a log, which `logs` opens: `compare`, `forecast`, `changes`, `identify`, `audit`, `staff` and `flows`.
- On an agent or a model: `deploy` (`make_agent` and `load_agent`), `checks`, `export` and `reduce`.

A new tool is a module here, a name in `simkit/__init__.pyi`, and a command in `cli`.
"""
