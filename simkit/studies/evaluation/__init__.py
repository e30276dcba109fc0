"""Scores, intervals, the verdict, and the result that holds them.

During a run, `tally` and `control` keep running sums of the losses. `score_sheet` holds every agent's scores in every
run. `verdict` applies the `requirements`, ranks the agents, and rules some out by paired `comparison`. `headline` puts
that into sentences, and `record` stores it.
"""
