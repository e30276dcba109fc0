"""Controllers that choose how many servers a queue has, and the planning that they use."""
