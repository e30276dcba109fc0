"""What makes a law adaptive: one supervisor, and the two ways in which it can learn a plant."""
