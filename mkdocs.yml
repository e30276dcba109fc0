site_name: simkit
theme: {name: readthedocs, navigation_depth: 2}
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__
validation: {omitted_files: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            # Private names, and the methods by which simkit's own parts call each other.
            filters: ["!^_", "!^(page|portable|write_files|saved|advance|fill_in|forecaster|station|linear|file_name)$"]
nav:
  - index.md
  - Studies: [tutorial.md, studies.md, verdict.md, choosing.md, scale.md, units.md]
  - Agents: [adaptive.md, auto.md, control.md, structures.md, own_agent.md, deploy.md, export.md]
  - Environments: [own_plant.md, own_model.md, fmu.md, traffic.md, motorway.md, own_metrics.md]
  - Logs: [logs.md, identify.md, fitting.md, audit.md, changes.md, loads.md, flows.md]
  - Methods: [methods/README.md]
  - Measured results: [results/README.md, benchmarks.md]
  - Reference: [reference.md, api.md, reports/gallery/README.md, CHANGELOG.md]
  - For contributors: [contributing.md, architecture.md]
not_in_nav: |
  /methods/*
  /results/*
