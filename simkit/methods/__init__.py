"""The mathematics, on arrays. It can be used without the rest of simkit, and knows nothing of agents or scenarios.

The modules have no common path. Each is one algorithm, or one family of them:

- Recursive estimation: `regression`, `forgetting`, `filter_bank`, `armax` and `kalman`.
- Linear systems: `linear`, `gramians`, `cover` (q-COVER) and `innovations`.
- Mixtures and inverse problems: `mixture`, `mixture_em`, `ems` and `exponomial`.
- Process models and tuning: `process`, `noise`, `margins` and `pid_tuning`.
- Seasons: `profiles`.
- Queueing: `erlang` and `birth_death`.

docs/methods/ maps the equations of the papers to these functions.
"""
