"""Users' own classes as agents, in plain Python or compiled.

Start at `settings.adapt_agent`, which tells the kind of agent from the class's methods. `regression`, `controller` and
`estimator` put such an object behind simkit's ports. Plain forecasters and detectors are wrapped in `core/simulation`.

`source.compiled` marks a class, and `compiled_block` compiles an object of it: through `loops` if its methods have a
form in plain loops, and otherwise through `general`. A further NumPy function goes in `loops/functions.py`.
"""
