"""The command line: arguments in, one workflow, text out."""
