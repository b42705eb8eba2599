"""One module for each command, imported only when it is used.

Its docstring is the help: a summary line, then details and an example. `configure(parser)` adds its arguments, and
`run(args)` does the work and may return an exit code. Import heavy packages inside `run`.
"""
