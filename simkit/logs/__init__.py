"""Reading logs and other tables from files."""
