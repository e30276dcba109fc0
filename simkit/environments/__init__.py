"""What agents face: plants, links, logs, queues and networks."""
