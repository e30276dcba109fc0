"""Readers for logs, models and YAML."""
