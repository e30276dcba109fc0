"""The command line. Each command parses its arguments, calls one function of `tools`, and prints the result.

`main` is the entry point, and turns errors into messages and exit statuses. `commands` lists the commands by job. They
are defined in `studies`, `loops`, `loads` and `handover`, with shared arguments from `options`, and print through
`output`. A new command is a function in one of those four modules, and an entry in the list in `commands`.
"""
