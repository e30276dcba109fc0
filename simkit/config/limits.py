"""Sizes past which input is refused. docs/scale.md lists them."""

LOG_BYTES = 2 * 1024**3
WORKBOOK_BYTES = 1024**3  # unpacked
LINE_LENGTH = 100_000
LOG_ROWS = 50_000_000  # on the regular grid
YAML_BYTES = 2 * 1024**2
YAML_DEPTH = 32
YAML_VALUES = 100_000  # with aliases expanded
STATES = 500
MODEL_STATES = 2_000  # for `reduce`
REGRESSORS = 200
LAG = 1_000
HORIZON = 1_000
SEASON = 100_000
CLOCK_CHANGES = 250  # that seasons follow
DELAY = 1_000
AGENTS = 100
STEPS = 10**10
REPLICATIONS = 10**7
SERVERS = 100_000
ARRIVALS = 1_000_000  # in a tick
WAITING = 5_000_000
PACKETS = 10**9  # in a run
FLOWS = 2_500
SWEEP_POINTS = 2_500
MEMORY_BYTES = 8 * 1024**3
