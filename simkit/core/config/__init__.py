"""Settings and their registry, times, limits and errors.

`documents.read_document` reads a scenario's YAML. `registry` maps each `type` in it to a subclass of
`settings.Settings`, which pydantic validates. A check raises `errors.InputError` with the path of the key at fault, and
`Document.located` adds the file and the line. `inert` then refuses keys that would have no effect.

A new key is a field of its own class of settings, with a docstring under it. A new type is a line in `registry`, and a
new limit on size is a constant in `limits`. `times` parses durations, and `timebase` maps ticks to dates.
"""
