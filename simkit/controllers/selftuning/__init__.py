"""The self-tuner: it tests a plant, fits a small continuous model, designs a law on it, and goes on checking it."""
