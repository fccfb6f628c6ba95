site_name: autodiff
theme: readthedocs
exclude_docs: "*.py"
validation: {anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            preload_modules: [gradients]
            merge_init_into_class: true
            filters: ["!^_"]
            members_order: source
            heading_level: 3
            docstring_options: {warnings: false}
nav:
  - Getting started: index.md
  - Guides:
      - Gradients: transforms.md
      - The tape: tape.md
      - Jacobians and Hessians: jacobians.md
      - Batches: vmap.md
      - Solvers: solvers.md
      - pandas, xarray and units: packages.md
      - Your own derivatives: custom.md
      - Compiling: jit.md
      - Checking gradients: testing.md
      - Debugging: debugging.md
      - Checkpoints: checkpoints.md
      - Workers: parallel.md
      - Devices: devices.md
  - Sharp edges: sharp-edges.md
  - What is supported: supported.md
  - Coming from another library: coming-from.md
  - Performance: performance.md
  - Reference: reference.md
  - Architecture: architecture.md
