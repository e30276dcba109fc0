"""The loop that runs blocks tick by tick, its links, and agents as users hold them."""
