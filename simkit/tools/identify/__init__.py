"""From a log to a model of its plant, with the uncertainty that the log leaves, and settings for its controllers.

Start at `workflow`. A log then passes through these steps:

1. `loop_logs` opens it, and `identified_log` holds all that is learned from it.
2. `estimation` finds each output's model: `windows` picks the informative rows, `selection` and `search` choose among
   the `forms`, and `fitting` fits each by maximum likelihood.
3. `evidence`, `uncertainty` and `prediction` say how well it is known, and `grading` whether it can be used.
4. `tuning` and `handover` give the settings, or `step_tests` the test to run first.
5. `description` writes the `summary`, from which `sentences` and `report` are made.

`equations` fits a user's own equations instead.
"""
