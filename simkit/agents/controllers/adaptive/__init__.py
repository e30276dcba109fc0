"""What makes a law adaptive: one supervisor, and the two ways in which it can learn a plant.

Start at `supervisor`. It learns either through any forecaster (`agent_model`) or through the self-tuner (`tuner`).
The self-tuner gets its first model in `testing`, by an `experiment` under a cautious loop (`holding`), and keeps it
right in `reviewing`. Its laws are `tuned_pid` and `tuned_plan`, and its thresholds are in `rules`.
"""
