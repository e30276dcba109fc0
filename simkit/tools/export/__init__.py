"""Trained agents as C99, translated from the kernels that simkit itself runs.

`workflow.export` calls `package.write_package`, which takes these steps:

1. `device` reduces the agent to a state of fixed size and one kernel for a tick.
2. `functions` translates that kernel and all that it calls, through `statements` and `expressions`.
3. `vectors` records what the Python agent gives, and `building` compiles the self-test and runs it.
4. `fmu` wraps the C as a co-simulation unit, if that was asked for.

No agent has C of its own. To let kernels use another operator or numerical function, add it to `arithmetic`.
"""
