"""The maths, on arrays. Usable without the rest of simkit."""
