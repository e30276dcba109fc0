"""Controllers that route and admit the customers of a network."""
